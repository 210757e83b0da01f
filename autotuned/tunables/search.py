"""The search over a function's configs."""

import contextlib
import dataclasses
import functools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from autotuned.base.errors import release_frames
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.core.device import Device
from autotuned.search.choice import is_banned
from autotuned.search.contest import BANNED, PendingSearch, Terms, make_record, timed_trial
from autotuned.search.timing import Race
from autotuned.tunables.arguments import Call
from autotuned.tunables.judge import Judge, raised
from autotuned.tunables.scratch import CannotCopy

FAMILY = "config"


class ConfigSearch(PendingSearch):
    def __init__(
        self,
        key: Key,
        device: Device,
        terms: Terms,
        configs: Mapping[str, Mapping[str, Any]],
        valid: Callable[[str, Call], bool],
        call: Call,
        time_limit_s: float | None,
    ) -> None:
        self._key, self._device, self._terms, self._configs = key, device, terms, configs
        self._judge = Judge(call, device, configs, valid)
        self._limit_s = time_limit_s or math.inf
        self._seconds = 0.0
        self._rejected: dict[str, str] = {}
        self._unchecked: list[str] = []
        self._passed: list[str] = []
        for name in configs:
            if not valid(name, call):
                self._rejected[name] = "refused by valid()"
            elif is_banned(name, terms.stored.bans):
                self._rejected[name] = BANNED
            else:
                self._unchecked.append(name)

    def wait_until_built(self) -> None:
        """Run each config, which compiles it, and compare its outputs with the default's."""
        default, others, self._unchecked = self._unchecked[:1], self._unchecked[1:], []
        random.Random(0).shuffle(others)  # a time limit then samples the whole space
        for name in (*default, *others):
            if self._judge.reference and self._seconds > self._limit_s / 2:  # the other half is for timing
                break
            with self._trial(name):
                if fault := self._judge.fault(name):
                    self._rejected[name] = fault
                else:
                    self._passed.append(name)

    def measure(self) -> Record:
        self.wait_until_built()
        scratch = self._judge.scratch
        race = Race(self._device, scratch.restore if scratch.is_changed else None)
        for name in self._passed:
            if race.lanes and self._seconds > self._limit_s:
                break
            with self._trial(name):
                race.enter(name, functools.partial(self._run, self._configs[name]))
        default = next(iter(race.lanes), None)
        if default and self._seconds < self._limit_s:
            with self._trial(None):
                race.finish([default], lambda: self._terms.announce(None))
        trials = [dataclasses.replace(timed_trial(name, lane), vetted=True) for name, lane in race.lanes.items()]
        trials += [Trial(name, rejected=reason) for name, reason in self._rejected.items()]
        return make_record(self._key, self._terms, [FAMILY], trials, default, self._seconds, race.disturbed)

    def _run(self, config: Mapping[str, Any]) -> Any:
        return self._judge.scratch.call.run(config)  # each restore makes a new call

    @contextlib.contextmanager
    def _trial(self, name: str | None) -> Iterator[None]:
        began = time.perf_counter()
        self.running = name
        self._terms.announce(name)
        try:
            with self._judge.on_device():
                yield
        except CannotCopy:
            raise
        except Exception as error:
            self._device.synchronize()  # raises if the error was a sticky one
            if name:
                self._rejected[name] = raised(error)
            release_frames(error)
        finally:
            self._seconds += time.perf_counter() - began
        self.running = None
        self._terms.announce(None)
