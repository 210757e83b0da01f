"""Asking several families at once, with candidates under their full names."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from autotuned.base.errors import BackendError
from autotuned.core.plan import Artifacts, Candidate, Family, Kind, Plan, Task
from autotuned.core.problem import Computation

Families = Sequence[Family[Any]]


def posed(task: Task[Any], computation: Kind) -> Task[Kind]:
    """Another computation under the same rules."""
    return dataclasses.replace(task, computation=computation)


def serving(families: Families, computation: Computation) -> Families:
    return [family for family in families if family.serves(computation)]


def named(family: Family[Any], candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """The candidates with their full names for details."""
    return (dataclasses.replace(candidate, detail=f"{family.name}/{candidate.detail}") for candidate in candidates)


def heuristics_of(families: Families, task: Task[Any]) -> Iterator[Candidate]:
    for family in serving(families, task.computation):
        yield from named(family, family.heuristics(task))


def build_named(families: Families, task: Task[Any], name: str, artifacts: Artifacts) -> Plan:
    family_name, _, detail = name.partition("/")
    for family in families:
        if family.name == family_name and family.serves(task.computation):
            return family.build(task, detail, artifacts)
    raise BackendError(f"{task.device.name} has no family {family_name!r} for {task.computation}")


def first_heuristic(families: Families, task: Task[Any]) -> Candidate | None:
    """How to run a pass that is never searched, such as a copy. A last resort is taken only if there is no other."""
    return min(heuristics_of(families, task), key=lambda candidate: candidate.last_resort, default=None)


def build_first(families: Families, task: Task[Any], artifacts: Artifacts) -> Plan:
    if (candidate := first_heuristic(families, task)) is None:
        raise BackendError(f"{task.device.name} has no kernel for {task.computation}")
    return build_named(families, task, candidate.detail, artifacts)
