"""Find, workspace query and execute, on one device."""

import math
import time
from dataclasses import dataclass
from typing import Any

from autotuned._native.table import Running
from autotuned.base import settings
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import Stored
from autotuned.core.device import Device
from autotuned.core.problem import Problem
from autotuned.devices.registry import get_device
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import TABLE, process
from autotuned.runtime.routing import EMPTY, ProblemRoute, Tensors, is_empty, reported_workspace
from autotuned.runtime.scopes import Scope
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import ProblemSubject
from autotuned.search.choice import rank

_FIND_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class Result:
    """A candidate: its stable name, its device time, and the bytes of workspace to allocate for it."""

    name: str
    time_us: float
    workspace: int


class Handle:
    """A device: "cpu", "cuda:0", "rocm:0", or by default the best present. Any thread may use it."""

    def __init__(self, device: str | None = None) -> None:
        self._name = get_device(device).name
        self._scope: Scope | None = None

    def __repr__(self) -> str:
        return f"Handle({self._name!r})"

    @property
    def device(self) -> str:
        return self._name

    @property
    def tuning_policy(self) -> TuningPolicy:
        return self._scope.policy if self._scope else TuningPolicy.NONE

    @tuning_policy.setter
    def tuning_policy(self, policy: TuningPolicy | int | str) -> None:
        if (parsed := settings.parse("tuning_policy", policy, settings.parse_policy)) != self.tuning_policy:
            self._scope = Scope(parsed)

    def find(self, problem: Problem) -> list[Result]:
        """The candidates within today's limits: the choice, then the others from the fastest.

        It searches on a miss whatever the switch says, or waits for the process that is searching.
        Under the policy DB_CLEAN the result is the heuristic's choice alone, whose time is NaN.
        """
        if is_empty(_checked(problem)):
            return [Result(EMPTY, 0.0, 0)]
        state = _state(problem, get_device(self._name))
        may_search = process().scheduler.prepare_to_find(state, self._scope)
        if may_search:
            list(process().scheduler.complete([state], time.monotonic() + _FIND_TIMEOUT_S))
        if may_search and (state.stored.record is None or (state.failure and not state.ranked())):
            raise BackendError(state.failure or f"{problem} was not searched in time; is a graph being captured?")
        running = state.choose()
        choice = Result(running.name, math.nan, reported_workspace(running.workspace))
        if not (running.tuned or state.ignores_winners):
            return [choice]
        timed = {t.name: Result(t.name, t.time_us, reported_workspace(t.workspace)) for t in state.ranked()}
        return [Result(choice.name, timed.pop(choice.name, choice).time_us, choice.workspace), *timed.values()]

    def workspace_size(self, problem: Problem, candidate: Result | str | None = None) -> int:
        """The bytes of workspace that `execute` needs, asked of the library rather than read from the record."""
        if is_empty(_checked(problem)):
            return 0
        state, name = _state(problem, get_device(self._name)), _name_of(candidate)
        return reported_workspace((state.choose() if name is None else _load(state, name)).workspace)

    def execute(
        self,
        problem: Problem,
        *operands: Any,
        candidate: Result | str | None = None,
        workspace: Any = None,
        out: Any = None,
    ) -> Any:
        """Run `problem` on `operands`, given in the matching function's order, and return what that function does.

        Without a candidate it runs what the function would. Without a workspace it allocates one.
        """
        missing = len(_checked(problem).arguments) - len(operands)
        if missing < 0:
            raise ArgumentTypeError(f"there are {len(operands)} operands; pass only {', '.join(problem.arguments)}")
        planner = _Execution(problem, self._name, self._scope, _name_of(candidate))
        return TABLE.call(planner, (*operands, *[None] * missing, out), (), problem.scalars, workspace)


def _checked(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        kind = type(problem).__name__
        raise ArgumentTypeError(f"problem is a {kind}; pass a ConvProblem, BatchNormProblem or MatmulProblem")
    return problem


def _name_of(candidate: object) -> str | None:
    if not isinstance(candidate, Result | str | None):
        raise ArgumentTypeError(f"candidate is {candidate!r}; pass one of find()'s results, its name, or None")
    return candidate.name if isinstance(candidate, Result) else candidate


def _state(problem: Problem, device: Device) -> ProblemState:
    state = process().problems.state(ProblemSubject(OPERATORS[problem.group], problem, device))
    process().problems.refresh(state)
    return state


def _load(state: ProblemState, name: str) -> Running:
    """Only what has been checked on this problem, or would run for it anyway."""
    record = state.stored.record
    for trial in rank(Stored(record), families=state.subject.families):
        if trial.name == name:
            return state.load(trial, by_name=True)
    if state.choose().name != name:
        raise ArgumentError(f"candidate {name!r} is not one of {state.subject}; pass one that find() returned for it")
    return state.choose()


@dataclass(frozen=True)
class _Execution:
    """Plans the route of `execute`."""

    problem: Problem
    device: str
    scope: Scope | None
    candidate: str | None

    def __call__(self, tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
        result = next(operand for operand in self.problem.operands if operand and operand.access == "write")
        names = [*self.problem.arguments, result.name]
        route = _ChosenRoute(OPERATORS[self.problem.group], self.problem, names, tensors, handle=self.scope)
        if route.device.name != self.device:
            raise ArgumentError(f"{names[0]} is on {route.device.name}; move it to the handle's device, {self.device}")
        route.candidate = self.candidate
        return route


class _ChosenRoute(ProblemRoute):
    candidate: str | None = None
    _running: Running | None = None

    def resolve(self, tensors: Tensors) -> tuple[Running, bool]:
        if self.candidate is None or is_empty(self.problem):
            return super().resolve(tensors)
        self._running = self._running or _load(_state(self.problem, self.device), self.candidate)
        return self._running, True
