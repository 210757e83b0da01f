"""The search for one problem: list, build, check, time."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Stored, Trial
from autotuned.core.families import Families
from autotuned.core.keys import key_for
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.problem import Problem
from autotuned.search.choice import fallbacks, is_banned, rank
from autotuned.search.contest import NEEDS_WORKSPACE, PendingSearch, Terms, make_record, timed_trial
from autotuned.search.testbed import Lender, Testbed
from autotuned.search.timing import Race

COMPILER_THREADS = min(8, len(os.sched_getaffinity(0)))
_OTHER_PLACEMENTS = 3
_MOST_TIMES_L2 = 4  # bounds the memory and the time that the copies take


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(COMPILER_THREADS, thread_name_prefix="autotuned-compile")


os.register_at_fork(after_in_child=_compilers.cache_clear)


@dataclass
class _Entrant:
    family: Family[Any]
    candidate: Candidate
    compiling: Future[Plan] | None = None

    @property
    def name(self) -> str:
        return f"{self.family.name}/{self.candidate.detail}"


class Search(PendingSearch):
    def __init__(
        self, key: Key, problem: Problem, task: Task[Any], families: Families, terms: Terms, lender: Lender | None
    ) -> None:
        began = time.perf_counter()
        self._key, self._problem, self._task, self._terms, self._lender = key, problem, task, terms, lender
        self._families = families
        self._artifacts: Artifacts = terms.stored.record.artifacts if terms.stored.record else {}
        self._rejected: dict[str, Trial] = {}
        self._plans: dict[str, Plan] = {}
        self._entrants = {entrant.name: entrant for entrant in self._list()}
        for entrant in self._entrants.values():
            if entrant.candidate.compiles and not entrant.candidate.last_resort:
                entrant.compiling = _compilers().submit(self._build, entrant)
                self.compiles += 1
        self._unbuilt = [entrant for entrant in self._entrants.values() if not entrant.candidate.last_resort]
        self._seconds = time.perf_counter() - began

    def wait_until_built(self) -> None:
        began = time.perf_counter()
        unbuilt, self._unbuilt = self._unbuilt, []
        self._admit(unbuilt)
        self._seconds += time.perf_counter() - began

    def measure(self) -> Record:
        self.wait_until_built()
        began, device = time.perf_counter(), self._task.device
        device.synchronize()
        trials = self._compete()
        if all(trial.stock for trial in trials):
            self._admit([entrant for entrant in self._entrants.values() if entrant.candidate.last_resort])
            trials = self._compete()
        seconds = self._seconds + time.perf_counter() - began
        names = [family.name for family in self._families]
        record = make_record(
            self._key, self._terms, names, [*trials, *self._rejected.values()], self._heuristic(), seconds
        )
        return dataclasses.replace(record, artifacts=self._kept_artifacts(record))

    def _list(self) -> list[_Entrant]:
        stored, task = self._terms.stored, self._task
        previous = stored.record if self._terms.extend else None
        # A vendor's own search finds only what fits the workspace, so a starved one is repeated.
        covered = previous.coverage.families if previous else frozenset()
        if previous and task.device.policy_variable and previous.coverage.workspace_limit < task.workspace_limit:
            covered = frozenset()
        entrants = [
            _Entrant(family, candidate)
            for family in self._families
            if family.name not in covered
            for candidate in family.candidates(task)
        ]
        if previous:
            families = {family.name: family for family in self._families}
            winner = rank(stored, task.workspace_limit, families)[:1]
            starved = [trial for trial in previous.trials if trial.rejected == NEEDS_WORKSPACE]
            entrants[:0] = [
                _Entrant(families[trial.family], Candidate(trial.name.partition("/")[2]))
                for trial in (*winner, *starved)
                if trial.family in families and trial.workspace <= task.workspace_limit
            ]
        banned = {e.name for e in entrants if not e.family.stock and is_banned(e.name, stored.bans)}
        self._rejected |= {name: Trial(name, rejected="banned when this was searched") for name in sorted(banned)}
        return [entrant for entrant in entrants if entrant.name not in banned]

    def _heuristic(self) -> str | None:
        return next((name for name in self._plans if not self._entrants[name].family.stock), None)

    def _announce(self, entrant: _Entrant | None) -> None:
        self.running = None if entrant is None or entrant.family.stock else entrant.name
        self._terms.announce(self.running)

    def _build(self, entrant: _Entrant) -> Plan:
        return entrant.family.build(self._task, entrant.candidate.detail, self._artifacts)

    def _admit(self, entrants: Sequence[_Entrant]) -> None:
        for entrant in entrants:
            self._announce(entrant)
            try:
                self._plans[entrant.name] = entrant.compiling.result() if entrant.compiling else self._build(entrant)
            except (DeviceLost, OutOfMemory):
                self._announce(None)
                raise
            except BackendError as error:
                self._reject(entrant.name, f"could not be built: {error}")
        self._announce(None)

    def _reject(self, name: str, reason: str) -> None:
        plan = self._plans.pop(name, None)
        workspace, stock = plan.workspace if plan else 0, self._entrants[name].family.stock
        self._rejected[name] = Trial(name, workspace=workspace, rejected=reason, stock=stock)

    def _compete(self) -> list[Trial]:
        race = Race(self._task.device)
        with Testbed(self._problem, self._task.device, self._lender) as testbed:
            self._reserve_workspace(testbed)
            checks = self._problem.checks()
            for check in checks:
                testbed.load(check)
                for name in list(self._plans):
                    self._try(name, testbed, race if check is checks[-1] else None)
            if race.lanes:
                baselines = {name for name in self._plans if self._entrants[name].family.stock}
                race.finish(baselines | {self._heuristic() or ""}, lambda: self._announce(None))
                self._vary_placement(testbed, race)
        return [
            timed_trial(name, lane, self._plans[name].workspace, self._entrants[name].family.stock)
            for name, lane in race.lanes.items()
        ]

    def _vary_placement(self, testbed: Testbed, race: Race) -> None:
        """Beyond L2, some kernels' times vary by 8% from one allocation to the next, and a job's is not ours."""
        nbytes, l2_bytes = sum(op.nbytes for op in self._problem.operands if op), self._task.device.l2_bytes

        def runner(other: Testbed, name: str) -> Callable[[], None]:
            return other.runner(self._plans[name])

        if race.is_close() and l2_bytes < nbytes <= _MOST_TIMES_L2 * l2_bytes:
            with contextlib.suppress(OutOfMemory):
                race.repeat_elsewhere(
                    [functools.partial(runner, testbed.elsewhere()) for _ in range(_OTHER_PLACEMENTS)]
                )

    def _reserve_workspace(self, testbed: Testbed) -> None:
        """As much as the hungriest candidate needs that the limit allows and the device can hold."""
        needs = {0, *(plan.workspace for plan in self._plans.values() if plan.workspace <= self._task.workspace_limit)}
        for granted in sorted(needs, reverse=True):
            try:
                testbed.reserve_workspace(granted)
                break
            except OutOfMemory:
                if granted == 0:
                    raise
        for name in [name for name, plan in self._plans.items() if plan.workspace > granted]:
            self._reject(name, NEEDS_WORKSPACE)

    def _try(self, name: str, testbed: Testbed, race: Race | None) -> None:
        entrant, plan, device = self._entrants[name], self._plans[name], self._task.device
        run = testbed.runner(plan)
        self._announce(entrant)
        try:
            testbed.reset(plan)
            (first_run,) = device.time([run], 1)
            # The framework's kernel is what the program would run anyway, and writes to tensors of its own.
            if not entrant.family.stock and (fault := testbed.fault(plan)):
                self._reject(name, fault)
            elif race:
                # Its first run may have included the framework's own search.
                race.enter(name, run, (0.0, 0.0) if entrant.family.stock else first_run)
        except (DeviceLost, OutOfMemory):
            raise
        except BackendError as error:
            device.synchronize()  # raises if the error was a sticky one
            self._reject(name, f"failed to run: {error}")

    def _kept_artifacts(self, record: Record) -> Artifacts:
        """The compiled code of all that a later process may choose without a pin or a ban."""
        ours = [family.name for family in self._families if not family.stock]
        kept = dict(self._artifacts) if self._terms.extend else {}
        for trial in fallbacks(rank(Stored(record, pin=self._terms.stored.pin), families=ours)):
            if trial.name in self._plans:
                kept |= self._plans[trial.name].artifacts()
        return kept


def search(operator: Operator, problem: Problem, task: Task[Any]) -> Record:
    """A whole search, with no lease and nothing stored."""
    key, families = key_for(operator, problem, task.device), operator.families_for(problem, task.device)
    return Search(key, problem, task, families, Terms(), None).measure()
