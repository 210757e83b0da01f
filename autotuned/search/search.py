"""The search for one problem: list, build, check, time, and vet those that would run."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory, release_frames
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Stored, Trial
from autotuned.core.families import Families, build_named
from autotuned.core.keys import key_for
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Plan, Task
from autotuned.core.problem import Problem
from autotuned.search.choice import fallbacks, rank
from autotuned.search.compilers import compilers
from autotuned.search.contest import NEEDS_WORKSPACE, PendingSearch, Terms, make_record, timed_trial
from autotuned.search.entrants import Entrants
from autotuned.search.stock import StockFamily
from autotuned.search.testbed import Lender, Testbed
from autotuned.search.timing import Race
from autotuned.search.vetting import flaw, measuring

_OTHER_PLACEMENTS = 3
_MOST_TIMES_L2 = 4  # bounds the memory and the time that the other placements take


class Search(PendingSearch):
    def __init__(
        self, key: Key, problem: Problem, task: Task[Any], families: Families, terms: Terms, lender: Lender | None
    ) -> None:
        self._key, self._problem, self._task, self._terms, self._lender = key, problem, task, terms, lender
        self._families, self._device = families, task.device
        self._stock = next((family for family in families if isinstance(family, StockFamily)), None)
        self._entrants = Entrants(task, families, terms)
        self._vetted: set[str] = set()
        began, self._granted = time.perf_counter(), 0
        # Listing can't be left to another thread. cuDNN's heuristics capture a stream of their own for a moment, and
        # if the job waited for the device just then, CUDA would raise.
        with self._device.outside_capture():
            self._entrants.enlist()
            self._entrants.start_building()
        self._seconds = time.perf_counter() - began

    def is_built(self) -> bool:
        return self._entrants.are_built()

    def wait_until_built(self) -> None:
        self._entrants.collect()

    def measure(self) -> Record:
        self.wait_until_built()
        if self._stock and not self._stock.can_run():
            self._families = [family for family in self._families if not family.stock]
            self._entrants.plans.pop(self._stock.candidate, None)
        with measuring(self._device), self._stock.conditions() if self._stock else contextlib.nullcontext():
            self._device.synchronize()
            record = self._compete()
            if not self._entrants.heuristic():
                self._entrants.start_building(last_resorts=True)
                self._entrants.collect()
                record = self._compete()
        return dataclasses.replace(record, artifacts=self._kept_artifacts(record))

    def _compete(self) -> Record:
        race, plans, began = Race(self._device), self._entrants.plans, time.perf_counter()
        with Testbed(self._problem, self._device, self._lender) as testbed, compilers().paused():
            self._reserve_workspace(testbed)
            checks = self._problem.checks()
            for check in checks:
                testbed.load(check)
                for name in list(plans):
                    self._try(name, testbed, race if check is checks[-1] else None)
            if race.lanes:
                baselines = {*filter(self._entrants.is_stock, plans), self._entrants.heuristic() or ""}
                race.finish(baselines, lambda: self._announce(None))
                self._vary_placement(testbed, race)
            # A rejection brings up the next candidate, which then has to be vetted in its turn.
            while unvetted := [name for name in self._would_run(self._record(race)) if name not in self._vetted]:
                self._vet(unvetted[0], testbed, race)
        self._seconds += time.perf_counter() - began
        return self._record(race)

    def _record(self, race: Race) -> Record:
        trials = [*(self._trial(name, race) for name in self._entrants.plans), *self._entrants.rejected.values()]
        names, heuristic = [family.name for family in self._families], self._entrants.heuristic()
        return make_record(self._key, self._terms, names, trials, heuristic, self._seconds, race.disturbed)

    def _trial(self, name: str, race: Race) -> Trial:
        trial = timed_trial(name, race.lanes[name], self._entrants.plans[name].workspace)
        trial.vetted, trial.stock = name in self._vetted, self._entrants.is_stock(name)
        overhead_us = self._stock.call_overhead_us if self._stock and trial.stock else 0.0
        if self._device.name == "cpu":
            trial.time_us -= min(overhead_us, trial.time_us / 2)
        else:
            trial.host_us -= min(overhead_us, trial.host_us / 2)
        return trial

    def _would_run(self, record: Record) -> list[str]:
        """Those of this search's candidates that a later process may choose, with the stock kernel or without it."""
        stored, ours = Stored(record, pin=self._terms.stored.pin), [one.name for one in self._families if not one.stock]
        chosen = [*fallbacks(rank(stored, families=ours)), *rank(stored)[:1]]
        return [trial.name for trial in chosen if trial.name in self._entrants.plans and not trial.stock]

    def _kept_artifacts(self, record: Record) -> Artifacts:
        previous = self._terms.stored.record
        kept = dict(previous.artifacts) if previous and self._terms.extend else {}
        for name in self._would_run(record):
            kept |= self._entrants.plans[name].artifacts()
        return kept

    def _announce(self, name: str | None) -> None:
        self.running = None if name is None or self._entrants.is_stock(name) else name
        self._terms.announce(self.running)

    def _reserve_workspace(self, testbed: Testbed) -> None:
        """As much as the hungriest candidate needs that the limit allows and the device can hold."""
        plans = self._entrants.plans
        needs = {0, *(plan.workspace for plan in plans.values() if plan.workspace <= self._task.workspace_limit)}
        for granted in sorted(needs, reverse=True):
            try:
                testbed.reserve_workspace(granted)
                break
            except OutOfMemory:
                if granted == 0:
                    raise
        self._granted = granted
        for name in [name for name, plan in plans.items() if plan.workspace > granted]:
            self._entrants.reject(name, NEEDS_WORKSPACE)

    def _try(self, name: str, testbed: Testbed, race: Race | None) -> None:
        plan, is_stock = self._entrants.plans[name], self._entrants.is_stock(name)
        if is_stock and not race:
            return
        run = testbed.runner(plan)
        with self._on_trial(name):
            testbed.reset(plan)
            (first_run,) = self._device.time([run], 1)
            if not is_stock and (fault := testbed.fault(plan)):
                self._entrants.reject(name, fault)
            elif race and is_stock:
                race.enter(name, run)  # its first run may have included PyTorch's own search
            elif race and self._stock and self._device.name == "cpu":
                race.enter(name, testbed.allocating_runner(plan, self._stock.allocate), first_run)
            elif race:
                race.enter(name, run, first_run)

    def _vet(self, name: str, testbed: Testbed, race: Race) -> None:
        with self._on_trial(name):
            plan, time_us = self._entrants.plans[name], race.lanes[name].time_us
            if reason := flaw(testbed, self._device, plan, self._heuristic_plan(), time_us):
                self._entrants.reject(name, reason)
        self._vetted.add(name)
        self._announce(None)

    def _heuristic_plan(self) -> Plan | None:
        """A search that extends a record may not have the heuristic's choice among its own candidates."""
        previous = self._terms.stored.record if self._terms.extend else None
        name = (previous and previous.heuristic) or self._entrants.heuristic() or ""
        with contextlib.suppress(BackendError):
            plan = self._entrants.plans.get(name) or build_named(self._families, self._task, name, {})
            return plan if plan.workspace <= self._granted else None
        return None

    @contextlib.contextmanager
    def _on_trial(self, name: str) -> Iterator[None]:
        self._announce(name)
        try:
            yield
        except (DeviceLost, OutOfMemory):
            raise
        except BackendError as error:
            release_frames(error)
            self._device.synchronize()  # raises if the error was a sticky one
            self._entrants.reject(name, f"failed to run: {error}")

    def _vary_placement(self, testbed: Testbed, race: Race) -> None:
        """Beyond L2, some kernels' times vary by 8% from one allocation to the next, and a job's is not ours."""

        def runner(other: Testbed, name: str) -> Callable[[], None]:
            return other.runner(self._entrants.plans[name])

        if race.is_close() and self._device.l2_bytes < self._problem.nbytes <= _MOST_TIMES_L2 * self._device.l2_bytes:
            with contextlib.suppress(OutOfMemory):
                others = [testbed.elsewhere() for _ in range(_OTHER_PLACEMENTS)]
                race.repeat_elsewhere([functools.partial(runner, other) for other in others])


def search(operator: Operator, problem: Problem, task: Task[Any]) -> Record:
    """A whole search, with no lease and nothing stored."""
    key, families = key_for(operator, problem, task.device), operator.families_for(problem, task.device)
    return Search(key, problem, task, families, Terms(), None).measure()
