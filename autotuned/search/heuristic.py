"""What runs until a winner is known."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.families import Families
from autotuned.core.plan import Candidate, Family, Plan, Task
from autotuned.core.problem import Problem
from autotuned.search.choice import is_banned
from autotuned.search.testbed import fault_of

# Some vendor kernels wrap their offsets here, and report no error.
_UNTRUSTED_BYTES = 2**31


def heuristic_plan(problem: Problem, task: Task[Any], families: Families, bans: Collection[str]) -> tuple[str, Plan]:
    """The heuristics' first candidate within the workspace limit, sooner one that compiles nothing."""
    refusal = ""
    for family, candidate in _in_order(task, families):
        name = f"{family.name}/{candidate.detail}"
        if is_banned(name, bans):
            continue
        try:
            plan = family.build(task, candidate.detail, {})
            if plan.workspace <= task.workspace_limit and _is_trusted(problem, task, candidate, plan):
                return name, plan
        except DeviceLost:
            raise
        except BackendError as error:
            refusal = f" ({name}: {error})"
    raise BackendError(
        f"{task.device.name} has no kernel for {problem} that is not banned and fits the workspace limit{refusal}; "
        "raise FLAGS_conv_workspace_size_limit, or use another dtype or device"
    )


def _in_order(task: Task[Any], families: Families) -> Iterator[tuple[Family[Any], Candidate]]:
    later = []
    for family in families:
        for candidate in family.heuristics(task):
            if candidate.compiles or candidate.last_resort:
                later.append((family, candidate))
            else:
                yield family, candidate
    yield from sorted(later, key=lambda pair: pair[1].last_resort)


def _is_trusted(problem: Problem, task: Task[Any], candidate: Candidate, plan: Plan) -> bool:
    is_huge = any(operand.nbytes >= _UNTRUSTED_BYTES for operand in problem.operands if operand)
    if task.may_measure and (is_huge or candidate.suspect):
        with contextlib.suppress(OutOfMemory):
            return fault_of(problem, task.device, plan) is None
    return not candidate.suspect
