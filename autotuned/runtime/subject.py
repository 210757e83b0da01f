"""Something to tune: an operator's problem on a device, or a user's function."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from autotuned.base import settings
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.core.device import Device
from autotuned.core.families import Families, build_named
from autotuned.core.keys import key_for
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Plan, Task
from autotuned.core.problem import Problem
from autotuned.runtime import capture
from autotuned.runtime.tensors.frameworks import Framework
from autotuned.search.contest import PendingSearch, Terms
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import Search
from autotuned.search.stock import StockFamily
from autotuned.search.vetting import fault_of

# Where repeatable results are asked for, a call needs an input this large to repay the planning of our kernel.
LARGE_BYTES = 4 << 20


class Loaded(NamedTuple):
    name: str
    run: Callable[..., Any] | None  # None for the stock kernel
    workspace: int = 0
    checked_now: Artifacts | None = None  # its code, if the record did not vouch for it and it has just been checked


class FailedCheck(BackendError):
    """A stored candidate failed the check that it got when it was loaded."""


class Arithmetic(NamedTuple):
    """What a framework's own settings ask for. FLAGS_cudnn_deterministic asks for both."""

    deterministic: bool = False  # only kernels that give the same bits every time; part of the key
    repeatable: bool = False  # nothing that was timed may decide which kernel runs, outside frozen mode


class Subject(ABC):
    key: Key
    device: Device
    families: frozenset[str]  # whose candidates this process can run
    repeatable = False
    owner: object = None  # tells apart subjects that share a key but not their code, as two closures may
    former_key: Key | None = None  # where a record of format 1 may be filed instead
    has_stock = False
    may_miss = False  # frozen mode runs the stock kernel where it has no record of it
    searches_at_call = False  # its search needs the call's own arguments, so it can't wait for the step's end

    def can_search(self) -> bool:
        """False while a search would need a call's arguments, and none are at hand."""
        return True

    def searching(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def hear_news(self) -> None:  # noqa: B027
        """Its record, pin or bans have changed. This is for a subject whose calls don't watch its state's version."""

    @abstractmethod
    def load(self, trial: Trial, record: Record) -> Loaded:
        """A record's candidate. Raises BackendError, and OutOfMemory if it needs a check that can't be made now."""

    @abstractmethod
    def default(self, limit: int, bans: Collection[str], rejected: Collection[str], policy: TuningPolicy) -> Loaded:
        """What runs while there is no winner, within a workspace `limit`. It depends on nothing that was timed."""

    @abstractmethod
    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch: ...


class ProblemSubject(Subject):
    def __init__(
        self,
        operator: Operator,
        problem: Problem,
        device: Device,
        stock: StockFamily | None = None,
        arithmetic: Arithmetic = Arithmetic(),
        framework: Framework = Framework(),
    ) -> None:
        """`framework` is the caller's. It lends a search memory when the driver has none left."""
        self.key = key_for(operator, problem, device, arithmetic.deterministic)
        self.repeatable = arithmetic.repeatable or self.key.deterministic
        if self.key.library != device.library:
            self.former_key = dataclasses.replace(self.key, library=device.library)
        # Problems that share a key share a plan, so the plan must not depend on what the key leaves out.
        is_canonical = all(getattr(problem, name) == value for name, value in self.key.problem.items())
        self.problem = problem if is_canonical else type(problem)(**self.key.problem)
        self.device, self.has_stock, self._stock, self._framework = device, bool(stock), stock, framework
        self._ours = operator.families_for(self.problem, device)
        self._families: Families = [*self._ours, stock] if stock else self._ours
        self.families = frozenset(family.name for family in self._families)

    def __str__(self) -> str:
        return str(self.problem)

    def searching(self) -> contextlib.AbstractContextManager[Any]:
        return self._framework.searching(self.device)

    def load(self, trial: Trial, record: Record) -> Loaded:
        if trial.stock:
            return Loaded(trial.name, None)
        plan = self._build(trial.name, record)
        if trial.vetted and plan.artifacts().items() <= record.artifacts.items():
            return Loaded(trial.name, plan.run, plan.workspace)
        if not capture.may_measure(self.device):
            raise OutOfMemory("it can't be checked during a graph capture")
        # Frozen mode promises the stored winners, so only one that is wrong is refused there.
        time_us = None if settings.get("AUTOTUNED_FROZEN") or trial.vetted else trial.time_us
        heuristic = None if trial.vetted or trial.name == record.heuristic else self._heuristic_of(record)
        with self.searching():
            fault = fault_of(self.problem, self.device, plan, heuristic, time_us, self._framework.lender(self.device))
        if fault:
            raise FailedCheck(fault)
        return Loaded(trial.name, plan.run, plan.workspace, plan.artifacts())

    def default(self, limit: int, bans: Collection[str], rejected: Collection[str], policy: TuningPolicy) -> Loaded:
        task = self._task(workspace_limit=limit, policy=policy, may_measure=capture.may_measure(self.device))
        families = self._ours
        if self._stock:
            large = any(
                operand.nbytes >= LARGE_BYTES
                for operand in self.problem.operands
                if operand and operand.access == "read"
            )
            families = [
                family for family in families if self.repeatable and large and family.beats_stock(task.computation)
            ]
        try:
            with self.device.outside_capture():
                name, plan = heuristic_plan(self.problem, task, families, bans, rejected)
        except BackendError as error:
            if not self._stock or isinstance(error, DeviceLost):
                raise
            return Loaded(self._stock.candidate, None)
        return Loaded(name, plan.run, plan.workspace)

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch:
        exhaustive = settings.get("FLAGS_cudnn_exhaustive_search")
        task = self._task(workspace_limit=workspace_limit, policy=policy, exhaustive=exhaustive)
        return Search(self.key, self.problem, task, self._families, terms, self._framework.lender(self.device))

    def _task(self, **limits: Any) -> Task[Any]:
        return Task(self.problem.computation, self.device, self.key.deterministic, **limits)

    def _build(self, name: str, record: Record) -> Plan:
        with self.device.outside_capture():
            return build_named(self._ours, self._task(), name, record.artifacts)

    def _heuristic_of(self, record: Record) -> Plan | None:
        with contextlib.suppress(BackendError):
            return self._build(record.heuristic or "", record)
        return None
