"""The other families' candidates that a rewrite takes for the problem that it poses."""

import itertools
from collections.abc import Iterator
from typing import Any

from autotuned.core.families import Families, named, serving
from autotuned.core.plan import Candidate, Family, Task
from autotuned.operators.conv.convolution import Convolution

_WIDE_GROUP = 16


def leading(family: Family[Any], task: Task[Any], most: int) -> Iterator[Candidate]:
    return named(family, itertools.islice(family.candidates(task), None if task.exhaustive else most))


def likeliest(families: Families, task: Task[Any], most: int) -> Iterator[Candidate]:
    """The first few of each family that stand a chance."""
    conv = task.computation
    # Kernels that compile win on narrow groups, and hardly anywhere else.
    narrow = not isinstance(conv, Convolution) or (conv.groups > 1 and conv.w[1] < _WIDE_GROUP)
    for family in serving(families, conv):
        offers = (
            c for c in family.candidates(task) if not c.last_resort and (narrow or task.exhaustive or not c.compiles)
        )
        yield from named(family, itertools.islice(offers, None if task.exhaustive else most))
