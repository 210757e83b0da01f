"""A search in which Triton makes the trials."""

import math
import time
from collections.abc import Mapping, Sequence

from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.search.choice import is_banned
from autotuned.search.contest import BANNED, PendingSearch, Terms, make_record
from autotuned.triton_tuning.internals import Config, Launch
from autotuned.triton_tuning.keys import FAMILY


class Trials(PendingSearch):
    def __init__(self, key: Key, launch: Launch, configs: Mapping[str, Config], terms: Terms) -> None:
        self._key, self._launch, self._terms, self._began = key, launch, terms, time.perf_counter()
        self._allowed = {name: config for name, config in configs.items() if not is_banned(name, terms.stored.bans)}
        self._banned = [Trial(name, rejected=BANNED) for name in configs if name not in self._allowed]
        self.has_device = True  # False if another process was timing on it meanwhile
        self.timings: dict[Config, Sequence[float]] = {}

    def wait_until_built(self) -> None:
        """Triton would compile between trials, and so hold the device's lease many times longer."""
        for config in self._allowed.values():
            self._terms.announce(None)
            self._launch.compile(config)

    def measure(self) -> Record:
        trials = [*(self._trial(name, config) for name, config in self._allowed.items()), *self._banned]
        seconds = time.perf_counter() - self._began
        return make_record(self._key, self._terms, [FAMILY], trials, None, seconds, not self.has_device)

    def _trial(self, name: str, config: Config) -> Trial:
        if fault := self._launch.compile(config):
            self.timings[config] = [math.inf] * 3
            return Trial(name, rejected=f"raised {fault}")
        self._terms.announce(name)
        self.timings[config] = median_ms, *percentiles_ms = self._launch.time(config)
        self._terms.announce(None)
        if not 0 <= median_ms < math.inf:
            return Trial(name, rejected=f"its do_bench gave {median_ms}")
        spread_ms = (max(percentiles_ms) - min(percentiles_ms)) / 2 if percentiles_ms else 0.0
        return Trial(name, 1e3 * median_ms, 1e3 * spread_ms if spread_ms > 0 else 0.0)
