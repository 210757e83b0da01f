"""Other families' candidates, as a rewrite offers and rebuilds them."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.convolution import Convolution
from autotuned.ops.problem import Computation

_WIDE_GROUP = 16


def posed(task: Task, computation: Computation) -> Task:
    """Another computation under the same rules."""
    return dataclasses.replace(task, computation=computation)


def named(family: Family, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """With their full names for details."""
    return (dataclasses.replace(candidate, detail=f"{family.name}/{candidate.detail}") for candidate in candidates)


def guessed(families: Sequence[Family], task: Task) -> Iterator[Candidate]:
    for family in families:
        yield from named(family, family.guesses(task))


def leading(family: Family, task: Task, most: int) -> Iterator[Candidate]:
    return named(family, itertools.islice(family.candidates(task), None if task.exhaustive else most))


def likeliest(families: Sequence[Family], task: Task, most: int) -> Iterator[Candidate]:
    """The first few of each family that stand a chance."""
    conv = task.computation
    # Kernels that compile win on narrow groups, and hardly anywhere else.
    narrow = not isinstance(conv, Convolution) or (conv.groups > 1 and conv.w[1] < _WIDE_GROUP)
    for family in families:
        offers = (
            c for c in family.candidates(task) if not c.last_resort and (narrow or task.exhaustive or not c.compiles)
        )
        yield from named(family, itertools.islice(offers, None if task.exhaustive else most))


def build_named(families: Sequence[Family], task: Task, name: str, artifacts: Artifacts) -> Plan:
    family_name, _, detail = name.partition("/")
    for family in families:
        if family.name == family_name:
            return family.build(task, detail, artifacts)
    raise BackendError(f"{task.device.name} has no family {family_name!r}")


def first_guess(task: Task) -> Candidate | None:
    """How the device runs a step that is not searched, such as a copy. One that is not a last resort comes first."""
    return min(guessed(task.device.families, task), key=lambda guess: guess.last_resort, default=None)


def build_first_guess(task: Task, artifacts: Artifacts) -> Plan:
    guess = first_guess(task)
    if guess is None:
        raise BackendError(f"{task.device.name} has no kernel for {task.computation}")
    return build_named(task.device.families, task, guess.detail, artifacts)
