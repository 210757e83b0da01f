"""A sum or a mean over some axes. Only the PyTorch drop-in poses it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import EPSILON, narrow_dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values, sample_positions
from autotuned.core.strided import Strided, innermost_first, joined

_LONGEST = 2**25  # the check holds all of one result's terms on the host
_LONG = 100_000


class Nest(NamedTuple):
    """The input as three loops, of which the inner one is contiguous. Summed and kept ones take turns."""

    sums_inner: bool
    inner: int
    middle: int
    middle_stride: int
    outer: int
    outer_stride: int


@dataclass(frozen=True, kw_only=True)
class ReductionProblem(Problem):
    """Plans take (x, out). The result is contiguous, has `dtype`, and is summed in float32."""

    group: ClassVar[str] = "aten::reduction"

    input: Strided
    axes: Shape
    keeps_axes: bool = False
    mean: bool = False
    dtype: str

    def __post_init__(self) -> None:
        x = Strided.checked(*self.input)
        self._set(
            input=x,
            axes=tuple(sorted({validate.integer("axes", axis, 0, len(x.shape) - 1) for axis in self.axes})),
            keeps_axes=validate.boolean("keeps_axes", self.keeps_axes),
            mean=validate.boolean("mean", self.mean),
            dtype=narrow_dtype_name(self.dtype),
        )
        if not 1 < self.length <= _LONGEST or len(self.axes) == len(x.shape):
            raise ArgumentError(f"it must keep an axis, and have 2 to {_LONGEST} terms in each sum")

    @property
    def length(self) -> int:
        return math.prod(self.input.shape[axis] for axis in self.axes)

    @property
    def output(self) -> Shape:
        sizes = enumerate(self.input.shape)
        return tuple(
            1 if axis in self.axes else size for axis, size in sizes if self.keeps_axes or axis not in self.axes
        )

    @cached_property
    def nest(self) -> Nest | None:
        """None unless the input has that form, with the kept axes in the result's order."""
        shape, strides, _ = self.input
        order = innermost_first(shape, strides)
        kept = [axis for axis in order if axis not in self.axes]
        groups = [
            joined((shape[axis], strides[axis]) for axis in axes)
            for _, axes in itertools.groupby(order, self.axes.__contains__)
        ]
        if kept != sorted(kept, reverse=True) or len(groups) > 3 or max(map(len, groups)) > 1 or groups[0][0][1] != 1:
            return None
        (inner, _), middle, outer, *_ = *(runs[0] for runs in groups), (1, 0), (1, 0)
        return Nest(order[0] in self.axes, inner, *middle, *outer)

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        return self.input.operand("x"), Operand("out", self.output, dense_strides(self.output), self.dtype, "write")

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x",)

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        x, axes = Strided(*fields["input"]), ",".join(map(str, fields["axes"]))
        words = ["mean" if fields["mean"] else "sum", str(x), f"axes={axes}", *["keepdim"] * fields["keeps_axes"]]
        return words + ["to", fields["dtype"]] * (fields["dtype"] != x.dtype)

    def checks(self) -> Sequence[Check]:
        return [Check({0: (0.5, 1.0) if self.mean else (0.0, self.length**-0.5)})]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        shape = self.input.shape
        kept = [axis for axis in range(len(shape)) if self.keeps_axes or axis not in self.axes]
        summed = dict(zip(self.axes, np.ix_(*(np.arange(shape[axis]) for axis in self.axes)), strict=True))
        for at in zip(*sample_positions(self.output, rng, 2 if self.length > _LONG else 8), strict=True):
            indices = dict(zip(kept, at, strict=True)) | summed
            terms = inputs[0](*(indices[axis] for axis in range(len(shape)))) / (self.length if self.mean else 1)
            tolerance = EPSILON[self.dtype] * (abs(terms.sum()) + 1e-3) + 64 * EPSILON["float32"] * abs(terms).sum()
            yield Expected(1, tuple(map(np.array, at)), np.array(terms.sum()), tolerance)
