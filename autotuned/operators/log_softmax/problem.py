"""Log-softmax along a contiguous tensor's last axis. Only the PyTorch drop-in poses it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import EPSILON, narrow_dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, shape_text
from autotuned.core.problem import (
    Check,
    Expected,
    Fields,
    Operand,
    Problem,
    Scalars,
    Values,
    sample_axis,
    sample_positions,
)

_WIDTHS = range(4096, 2**24)  # PyTorch holds a shorter row on the chip, and so reads it once too


@dataclass(frozen=True, kw_only=True)
class LogSoftmaxProblem(Problem):
    """Plans take (x, y) forward and (dy, y, dx) backward."""

    group: ClassVar[str] = "aten::log_softmax"

    input: Shape
    dtype: str = "float32"
    direction: str = "forward"

    def __post_init__(self) -> None:
        self._set(
            input=validate.shape("input (x)", self.input, range(2, 9)),
            dtype=narrow_dtype_name(self.dtype),
            direction=validate.one_of("direction", self.direction, ("forward", "backward")),
        )
        if self.input[-1] not in _WIDTHS:
            raise ArgumentError(f"its rows must have {_WIDTHS[0]} to {_WIDTHS[-1]} elements")

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        tensor = self.input, dense_strides(self.input), self.dtype
        result = Operand("y" if self.direction == "forward" else "dx", *tensor, "write")
        return *(Operand(name, *tensor) for name in self.arguments), result

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x",) if self.direction == "forward" else ("dy", "y")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        return ["log_softmax", fields["direction"], f"x={shape_text(fields['input'])}", fields["dtype"]]

    def checks(self) -> Sequence[Check]:
        if self.direction == "forward":
            return [Check({0: (100.0, 4.0)})]  # whose exponentials float32 can't hold
        return [Check({0: (0.25, 1.0), 1: (-np.log(self.input[-1]), 2.0)})]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        columns, picked = np.arange(self.input[-1]), sample_axis(self.input[-1], 100, rng)
        for row in zip(*sample_positions(self.input[:-1], rng, 3), strict=True):
            first = inputs[0](*row, columns)
            if self.direction == "forward":
                values = first - first.max() - np.log(np.exp(first - first.max()).sum())
            else:
                values = first - np.exp(inputs[1](*row, columns)) * first.sum()
            tolerance = (EPSILON[self.dtype] + 64 * EPSILON["float32"]) * (1 + abs(values[picked]))
            yield Expected(len(inputs), (*map(np.array, row), picked), values[picked], tolerance)
