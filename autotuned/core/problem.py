"""A problem: one call of an operator, with its shapes and options but without its data."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from autotuned.base.dtypes import ITEMSIZE, Array
from autotuned.base.layout import Shape

Scalars = tuple[float, ...]
Fields = Mapping[str, Any]  # of a problem, as a key holds them


@dataclass(frozen=True)
class Operand:
    """A tensor, as a plan sees it. Most are dense, but one may have gaps, and one that is only read may repeat."""

    name: str  # the argument's name in the public function
    shape: Shape
    strides: Shape  # in elements
    dtype: str
    access: Literal["read", "write", "update"] = "read"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements of memory from its first to its last."""
        return self.size and 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def nbytes(self) -> int:
        return self.span * ITEMSIZE[self.dtype]


class Values(Protocol):
    """Reads float64 values out of a tensor that may be far too large for the host."""

    def __call__(self, *indices: Array | int) -> Array:
        """One index for each axis; they broadcast against each other, as in NumPy."""


@dataclass(frozen=True)
class Expected:
    """What some positions of one output must hold."""

    slot: int
    indices: tuple[Array, ...]  # one for each axis, broadcasting to the shape of `values`
    values: Array
    tolerance: Array | float


@dataclass(frozen=True)
class Check:
    """Inputs to try a candidate on: for each slot that is read, values uniform in centre ± spread, or a pattern."""

    inputs: Mapping[int, tuple[float, float] | Array]
    scalars: Scalars = ()
    finite: bool = True  # if false, the inputs hold NaN, and all that is asked is that it comes out where it should
    name: str = ""  # a plan that lists it in an attribute `excused_from` need not reach this check's precision

    def with_nan(self, slot: int) -> "Check":
        """For an operator that compares values, and so may turn a NaN into a number."""
        return Check({**self.inputs, slot: np.array([np.nan])}, self.scalars, finite=False)


class Computation(Protocol):
    """What a family builds plans for. Rewrites make new ones, which need not be any user's problem."""

    @property
    def operands(self) -> tuple[Operand | None, ...]:
        """In the order of a plan's pointers; None where an optional one is absent."""


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """A computation as the user posed it. Its fields are public; its methods are not."""

    group: ClassVar[str]
    compile_s: ClassVar[float] = 0.0  # that its search waits for code which serves no other problem

    @property
    def computation(self) -> Computation:
        """What families see. A problem that is its own computation gives its `operands` itself."""
        return self

    @property
    def operands(self) -> tuple[Operand | None, ...]:
        return self.computation.operands

    @property
    @abstractmethod
    def arguments(self) -> tuple[str, ...]:
        """The names of the tensors that the matching function takes, in its order."""

    @property
    def flops(self) -> int:
        """The arithmetic of a call, where that may take longer than moving its tensors."""
        return 0

    @property
    def nbytes(self) -> int:
        """Of its tensors' elements."""
        return sum(min(one.size, one.span) * ITEMSIZE[one.dtype] for one in self.operands if one)

    @property
    def scalars(self) -> Scalars:
        """The run-time numbers that plans take, which are no part of the key."""
        return ()

    def stored_fields(self) -> dict[str, Any]:
        """The fields that go into the key. Passed to the class, they make a problem with the same key."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    @abstractmethod
    def caption(cls, fields: Fields) -> list[str]:
        """The words of a one-line description. It takes a key's fields, so that listing records builds no problem."""

    @abstractmethod
    def checks(self) -> Sequence[Check]:
        """Every candidate must pass them all, and is timed on the last."""

    @abstractmethod
    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        """Float64 results at sampled positions, the corners and the far end among them."""

    def __str__(self) -> str:
        return " ".join(self.caption(self.stored_fields()))

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def sample_axis(size: int, count: int, rng: np.random.Generator) -> Array:
    """Both ends of an axis and random positions between them, at most `count` in all."""
    if size <= count:
        return np.arange(size)
    return np.array([0, *sorted(1 + rng.choice(size - 2, count - 2, replace=False)), size - 1])


def sample_positions(shape: Shape, rng: np.random.Generator, count: int = 200) -> tuple[Array, ...]:
    """For each axis, the indices of a tensor's first and last element and of random ones, at most `count` in all."""
    return np.unravel_index(sample_axis(math.prod(shape), count, rng), shape)
