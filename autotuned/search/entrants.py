"""The candidates of one search, from their listing to their plans."""

import functools
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.cache.record import Trial
from autotuned.core.families import Families
from autotuned.core.plan import Candidate, Family, Plan, Task
from autotuned.search.choice import is_banned, rank
from autotuned.search.compilers import compilers
from autotuned.search.contest import BANNED, NEEDS_WORKSPACE, NOT_BUILT, Terms


@dataclass
class _Entrant:
    family: Family[Any]
    candidate: Candidate
    built: Future[Plan | str] | None = None


class Entrants:
    def __init__(self, task: Task[Any], families: Families, terms: Terms) -> None:
        self.plans: dict[str, Plan] = {}  # of those that are still in the running, in the order of the listing
        self.rejected: dict[str, Trial] = {}
        self._task, self._families, self._terms = task, families, terms
        self._listed: dict[str, _Entrant] = {}

    def enlist(self) -> None:
        """Ask the families for their candidates."""
        stored, task = self._terms.stored, self._task
        previous = stored.record if self._terms.extend else None
        covered = previous.coverage.families if previous else frozenset()
        # A vendor's own search finds only what fits the workspace, so one that was starved is repeated.
        if previous and task.device.policy_variable and previous.coverage.workspace_limit < task.workspace_limit:
            covered = frozenset()
        if previous:
            families = {family.name: family for family in self._families}
            winner = rank(stored, task.workspace_limit, families)[:1]
            for trial in (*winner, *(trial for trial in previous.trials if trial.rejected == NEEDS_WORKSPACE)):
                if trial.family in families and trial.workspace <= task.workspace_limit:
                    self._add(families[trial.family], Candidate(trial.name.partition("/")[2]))
        for family in self._families:
            for candidate in () if family.name in covered else family.candidates(task):
                self._add(family, candidate)

    def start_building(self, last_resorts: bool = False) -> None:
        """Those that compile do so on other threads. The others are built now."""
        chosen = {name: one for name, one in self._listed.items() if one.candidate.last_resort == last_resorts}
        for entrant in chosen.values():
            if entrant.candidate.compiles:
                entrant.built = compilers().compile(self._task.device, functools.partial(self._build, entrant))
        for name, entrant in chosen.items():
            if not entrant.candidate.compiles:
                self._terms.announce(None if entrant.family.stock else name)
                entrant.built = Future()
                entrant.built.set_result(self._build(entrant))
        self._terms.announce(None)

    def are_built(self) -> bool:
        return all(entrant.built.done() for entrant in self._listed.values() if entrant.built)

    def collect(self) -> None:
        """Wait for all that are being built."""
        for name, entrant in self._listed.items():
            built, entrant.built = entrant.built, None
            if built is None:
                continue
            if isinstance(outcome := built.result(), str):
                self.reject(name, outcome)
            else:
                self.plans[name] = outcome

    def is_stock(self, name: str) -> bool:
        return self._listed[name].family.stock

    def heuristic(self) -> str | None:
        return next((name for name in self.plans if not self.is_stock(name)), None)

    def reject(self, name: str, reason: str) -> None:
        workspace = plan.workspace if (plan := self.plans.pop(name, None)) else 0
        stock = name in self._listed and self.is_stock(name)
        self.rejected[name] = Trial(name, workspace=workspace, rejected=reason, stock=stock)

    def _add(self, family: Family[Any], candidate: Candidate) -> None:
        name = f"{family.name}/{candidate.detail}"
        if not family.stock and is_banned(name, self._terms.stored.bans):
            self.reject(name, BANNED)
        else:
            self._listed.setdefault(name, _Entrant(family, candidate))

    def _build(self, entrant: _Entrant) -> Plan | str:
        """Its plan, or why it has none. An error that waited to be collected would keep the job's frames alive."""
        record = self._terms.stored.record
        try:
            return entrant.family.build(self._task, entrant.candidate.detail, record.artifacts if record else {})
        except (DeviceLost, OutOfMemory):
            raise
        except BackendError as error:
            return f"{NOT_BUILT}: {error}"
