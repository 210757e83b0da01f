"""The plan that runs where there is no winner and no stock kernel: the first that the families' heuristics name."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.families import Families, build_named, heuristics_of
from autotuned.core.plan import Candidate, Plan, Task
from autotuned.core.problem import Problem
from autotuned.search.choice import is_banned
from autotuned.search.vetting import fault_of

# Some vendor kernels wrap their offsets here, and report no error.
_UNTRUSTED_BYTES = 2**31


def heuristic_plan(
    problem: Problem, task: Task[Any], families: Families, bans: Collection[str], rejected: Collection[str] = ()
) -> tuple[str, Plan]:
    """The first within the workspace limit, sooner one that compiles nothing.

    Where a search has `rejected` some candidates, the others are checked before they run.
    """
    refusal = ""
    for candidate in _in_order(task, families):
        if (name := candidate.detail) in rejected:
            refusal = f" ({name} failed its check)"
        elif not is_banned(name, bans):
            try:
                plan = build_named(families, task, name, {})
                if plan.workspace <= task.workspace_limit:
                    _check(problem, task, plan, candidate.suspect or bool(rejected))
                    return name, plan
            except DeviceLost:
                raise
            except BackendError as error:
                refusal = f" ({name}: {error})"
    raise BackendError(
        f"{task.device.name} has no kernel for {problem} that is right, is not banned and fits the workspace limit"
        f"{refusal}; raise FLAGS_conv_workspace_size_limit, or use another dtype or device"
    )


def _in_order(task: Task[Any], families: Families) -> Iterator[Candidate]:
    later = []
    for candidate in heuristics_of(families, task):
        if candidate.compiles or candidate.last_resort:
            later.append(candidate)
        else:
            yield candidate
    yield from sorted(later, key=lambda candidate: candidate.last_resort)


def _check(problem: Problem, task: Task[Any], plan: Plan, suspect: bool) -> None:
    is_huge = any(operand.nbytes >= _UNTRUSTED_BYTES for operand in problem.operands if operand)
    fault = "it can't be checked now" if suspect else None
    if task.may_measure and (is_huge or suspect):
        with contextlib.suppress(OutOfMemory):
            fault = fault_of(problem, task.device, plan)
    if fault:
        raise BackendError(fault)
