"""Layer norm over a tensor's last axes. Only the PyTorch drop-in poses it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import accumulator, dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.layer_norm import reference

_WIDEST = 12288  # kernels hold a row in one block's registers


@dataclass(frozen=True, kw_only=True)
class LayerNormProblem(Problem):
    """Plans take the operands below in their order, and forward the scalar eps. The key holds x as a matrix."""

    group: ClassVar[str] = "aten::layer_norm"  # the plain name is free for users' tunable functions
    centred: ClassVar[bool] = True  # a norm that is not has no mean, and no bias

    input: Shape
    axes: int = 1  # how many are normalized
    weight: bool = True
    bias: bool = True  # forward only
    parameter_gradients: bool = True  # backward only
    dtype: str = "float32"
    direction: str = "forward"

    def __post_init__(self) -> None:
        backward = validate.one_of("direction", self.direction, ("forward", "backward")) == "backward"
        self._set(
            input=validate.shape("input (x)", self.input, range(1, 9)),
            axes=validate.integer("axes", self.axes, 1, len(self.input)),
            weight=validate.boolean("weight", self.weight),
            bias=validate.boolean("bias", self.bias) and self.centred and not backward,
            parameter_gradients=validate.boolean("parameter_gradients", self.parameter_gradients) and backward,
            dtype=dtype_name("dtype", self.dtype),
        )
        if self.width > _WIDEST:
            raise ArgumentError(f"input (x) of shape {self.input} has rows past the limit of {_WIDEST} elements")

    @classmethod
    def both_ways(cls, *cases: tuple[Shape, str]) -> list[Self]:
        """The forward and the backward problem of each shape and dtype."""
        return [
            cls(input=shape, dtype=dtype, direction=way) for shape, dtype in cases for way in ("forward", "backward")
        ]

    @property
    def rows(self) -> int:
        return math.prod(self.input[: -self.axes])

    @property
    def width(self) -> int:
        return math.prod(self.input[-self.axes :])

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        def dense(access: Literal["read", "write"], shape: Shape, dtype: str, *names: str) -> list[Operand | None]:
            sums = self.parameter_gradients
            present = {"weight": self.weight, "bias": self.bias, "dweight": sums}
            present |= {"mean": self.centred, "dbias": sums and self.centred}
            strides = dense_strides(shape)
            return [Operand(name, shape, strides, dtype, access) if present.get(name, True) else None for name in names]

        whole, row = (self.input, self.dtype), (self.input[-self.axes :], self.dtype)
        statistics = self.input[: -self.axes] + (1,) * self.axes, accumulator(self.dtype), "mean", "inv_std"
        if self.direction == "forward":
            read = dense("read", *whole, "x") + dense("read", *row, "weight", "bias")
            return *read, *dense("write", *whole, "y"), *dense("write", *statistics)
        read = dense("read", *whole, "dy", "x") + dense("read", *statistics) + dense("read", *row, "weight")
        return *read, *dense("write", *whole, "dx"), *dense("write", *row, "dweight", "dbias")

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x", "weight", "bias") if self.direction == "forward" else ("dy", "x", "mean", "inv_std", "weight")

    def stored_fields(self) -> dict[str, Any]:
        return super().stored_fields() | {"input": (self.rows, self.width), "axes": 1}

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        optional = [
            "weight",
            *(["bias"] * cls.centred if fields["direction"] == "forward" else ["parameter_gradients"]),
        ]
        absent = [f"no-{name}" for name in optional if not fields[name]]
        return [
            cls.group.removeprefix("aten::"),
            fields["direction"],
            f"x={shape_text(fields['input'])}",
            fields["dtype"],
            *absent,
        ]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.expected(self, inputs, scalars, rng)
