"""The distinct problems of some files and models, as the command line's options have changed them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from autotuned.base.errors import ArgumentError
from autotuned.core.problem import Problem
from autotuned.operators.conv.problem import ConvProblem
from autotuned.operators.layer_norm.problem import LayerNormProblem

MOST_PROBLEMS = 100_000
_MOST_SKIP_REASONS = 20


@dataclass(frozen=True)
class Options:
    """Each replaces what a workload says, in the problems that have such a field. `directions` only selects."""

    batch: int | None = None
    dtype: str | None = None
    layout: str | None = None
    allow_tf32: bool | None = None
    bias: bool = False
    directions: frozenset[str] = frozenset()  # none stands for all

    def apply(self, problem: Problem) -> Problem | None:
        fields = problem.stored_fields()
        direction = fields.get("direction", "forward")
        # "backward" is batch norm's only gradient, and stands for both of a convolution's.
        if self.directions and self.directions.isdisjoint({direction, direction.partition("_")[0]}):
            return None
        wanted: dict[str, Any] = {"dtype": self.dtype, "layout": self.layout, "allow_tf32": self.allow_tf32}
        # A layer norm's record holds its rows, which are some multiple of the batch.
        if self.batch and "input" in fields and not isinstance(problem, LayerNormProblem):
            wanted["input"] = (self.batch, *fields["input"][1:])
        if self.bias and isinstance(problem, ConvProblem) and direction == "forward":
            wanted["bias"] = True
        changes = {name: value for name, value in wanted.items() if value is not None and name in fields}
        return dataclasses.replace(problem, **changes) if changes else problem


@dataclass
class Item:
    problem: Problem
    name: str  # of the first row or layer that posed it; may be empty
    count: int = 0  # how often it was posed


@dataclass
class Workload:
    options: Options = Options()
    skipped: Counter[str] = field(default_factory=Counter)  # how many, by what they were
    ignored_columns: list[str] = field(default_factory=list)
    _items: dict[Problem, Item] = field(default_factory=dict)

    @property
    def items(self) -> list[Item]:
        """In the order of first appearance."""
        return list(self._items.values())

    def add(self, problems: Iterable[Problem], name: str = "", count: int = 1) -> list[Item]:
        """Returns the items that `problems` became, so that a reader can count a repeat without parsing it."""
        items = []
        for problem in filter(None, map(self.options.apply, problems)):
            item = self._items.setdefault(problem, Item(problem, name))
            item.count += count
            items.append(item)
        if len(self._items) > MOST_PROBLEMS:
            raise ArgumentError(f"this passes the limit of {MOST_PROBLEMS:,} distinct problems; split the workload")
        return items

    def skip(self, what: str) -> None:
        room = what in self.skipped or len(self.skipped) < _MOST_SKIP_REASONS
        self.skipped[what if room else "others"] += 1
