"""The search over a function's configs."""

import contextlib
import functools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from autotuned.base.dtypes import Array
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.core.device import Device
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.search.choice import is_banned
from autotuned.search.contest import BANNED, PendingSearch, Terms, make_record, timed_trial
from autotuned.search.timing import Race
from autotuned.tunables.arguments import Arguments, disagreement, outputs

FAMILY = "config"


class ConfigSearch(PendingSearch):
    def __init__(
        self,
        key: Key,
        device: Device,
        terms: Terms,
        variants: Mapping[str, Callable[..., Any] | None],
        arguments: Arguments,
        time_limit_s: float | None,
    ) -> None:
        """`variants` are the very callables that later run, the default first, and None where one is not valid."""
        self._key, self._device, self._terms = key, device, terms
        self._pristine = arguments.detached()
        self._working = self._pristine.detached()
        self._limit_s = time_limit_s or math.inf
        self._seconds = 0.0
        self._rejected: dict[str, str] = {}
        self._unchecked: dict[str, Callable[[], Any]] = {}
        self._passed: dict[str, Callable[[], Any]] = {}
        for name, variant in variants.items():
            if variant is None or is_banned(name, terms.stored.bans):
                self._rejected[name] = BANNED if variant else "refused by valid()"
            else:
                self._unchecked[name] = functools.partial(variant, *self._working.args, **self._working.kwargs)

    def wait_until_built(self) -> None:
        """Run each config once, which compiles it, and compare its outputs with the default's."""
        unchecked, self._unchecked = self._unchecked, {}
        default, others = list(unchecked)[:1], list(unchecked)[1:]
        random.Random(0).shuffle(others)  # a time limit then samples the whole space
        reference: tuple[str, list[tuple[Array, float]]] | None = None
        for name in (*default, *others):
            if reference and self._seconds > self._limit_s / 2:  # the other half is for timing
                break
            with self._trial(name):
                results = list(outputs([unchecked[name](), self._working.mutated()]))
                reference = reference or (name, results)
                if fault := disagreement(results, reference[1]):
                    self._rejected[name] = f"disagrees with {reference[0]}: {fault}"
                else:
                    self._passed[name] = unchecked[name]

    def measure(self) -> Record:
        self.wait_until_built()
        race = Race(self._device, self._restore if self._working.mutated() else None)
        for name, run in self._passed.items():
            if race.lanes and self._seconds > self._limit_s:
                break
            with self._trial(name):
                race.enter(name, run)
        default = next(iter(race.lanes), None)
        if default and self._seconds < self._limit_s:
            with self._trial(None):
                race.finish([default], lambda: self._terms.announce(None))
        trials = [timed_trial(name, lane) for name, lane in race.lanes.items()]
        trials += [Trial(name, rejected=reason) for name, reason in self._rejected.items()]
        return make_record(self._key, self._terms, [FAMILY], trials, default, self._seconds, race.disturbed)

    def _restore(self) -> None:
        self._working.restore(self._pristine)

    @contextlib.contextmanager
    def _trial(self, name: str | None) -> Iterator[None]:
        began, arrays = time.perf_counter(), self._working.arrays()
        self.running = name
        self._terms.announce(name)
        try:
            framework = framework_of(type(arrays[0] if arrays else None))
            with self._device.outside_capture(), framework.searching(self._device):
                self._restore()
                yield
        except Exception as error:
            self._device.synchronize()  # raises if the error was a sticky one
            if name:
                self._rejected[name] = f"raised {type(error).__name__}: {error}"[:500]
        finally:
            self._seconds += time.perf_counter() - began
        self.running = None
        self._terms.announce(None)
