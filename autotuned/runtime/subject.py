"""Something to tune: an operator's problem on a device, or a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from autotuned.base import settings
from autotuned.base.errors import BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.cache.key import Key
from autotuned.core.device import Device
from autotuned.core.families import Families
from autotuned.core.keys import key_for
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Family, Task
from autotuned.core.problem import Problem
from autotuned.runtime import capture
from autotuned.search.contest import PendingSearch, Terms
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import Search
from autotuned.search.testbed import Lender


class Loaded(NamedTuple):
    name: str
    run: Callable[..., Any] | None  # None for the framework's own kernel
    workspace: int = 0


class Subject(ABC):
    key: Key
    device: Device
    families: frozenset[str]  # whose candidates this process can run
    owner: object = None  # tells apart subjects that share a key but not their code, as two closures may
    optional = False  # whether frozen mode does without a record

    def can_search(self) -> bool:
        """False while a search would need a call's arguments, and none are at hand."""
        return True

    @abstractmethod
    def load(self, name: str, artifacts: Artifacts) -> Loaded:
        """A candidate by name; raises BackendError."""

    @abstractmethod
    def guess(self, workspace_limit: int, bans: Collection[str], policy: TuningPolicy) -> Loaded:
        """The interim choice."""

    @abstractmethod
    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch: ...


class ProblemSubject(Subject):
    def __init__(
        self,
        operator: Operator,
        problem: Problem,
        device: Device,
        stock: Family[Any] | None = None,
        deterministic: bool = False,
        lender: Lender | None = None,
    ) -> None:
        """`stock` offers the framework's own kernel, as one candidate."""
        self.key = key_for(operator, problem, device, deterministic)
        # Problems that share a key share a plan, so the plan must not depend on what the key leaves out.
        is_canonical = all(getattr(problem, name) == value for name, value in self.key.problem.items())
        self._problem = problem if is_canonical else type(problem)(**self.key.problem)
        self.optional = problem.optional
        self.device, self._stock, self._lender = device, stock, lender
        self._families: Families = [*operator.families_for(self._problem, device), *([stock] if stock else [])]
        self.families = frozenset(family.name for family in self._families)

    def __str__(self) -> str:
        return str(self._problem)

    def _task(self, **limits: Any) -> Task[Any]:
        return Task(self._problem.computation, self.device, self.key.deterministic, **limits)

    def load(self, name: str, artifacts: Artifacts) -> Loaded:
        family_name, _, detail = name.partition("/")
        family = next((family for family in self._families if family.name == family_name), None)
        if family is None:
            raise BackendError(f"{self.device.name} has no family of candidates called {family_name!r}")
        if family.stock:
            return Loaded(name, None)
        with self.device.outside_capture():
            plan = family.build(self._task(), detail, artifacts)
        return Loaded(name, plan.run, plan.workspace)

    def guess(self, workspace_limit: int, bans: Collection[str], policy: TuningPolicy) -> Loaded:
        task = self._task(workspace_limit=workspace_limit, policy=policy, may_measure=not capture.is_under_way())
        if self._stock:
            return Loaded(f"{self._stock.name}/{next(iter(self._stock.heuristics(task))).detail}", None)
        with self.device.outside_capture():
            name, plan = heuristic_plan(self._problem, task, self._families, bans)
        return Loaded(name, plan.run, plan.workspace)

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch:
        exhaustive = settings.get("FLAGS_cudnn_exhaustive_search")
        task = self._task(workspace_limit=workspace_limit, policy=policy, exhaustive=exhaustive)
        return Search(self.key, self._problem, task, self._families, terms, self._lender)
