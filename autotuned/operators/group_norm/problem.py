"""Group norm of a contiguous tensor, which is all that PyTorch hands to a GPU. Only the drop-in poses it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import narrow_dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.group_norm import reference

_LARGEST = 2**25  # the check holds a whole group, and a whole channel, on the host


@dataclass(frozen=True, kw_only=True)
class GroupNormProblem(Problem):
    """Plans take the operands below in their order, and forward the scalar eps. All have the one dtype."""

    group: ClassVar[str] = "aten::group_norm"

    input: Shape
    groups: int
    weight: bool = True
    bias: bool = True  # forward only
    dtype: str = "float32"
    direction: str = "forward"

    def __post_init__(self) -> None:
        backward = validate.one_of("direction", self.direction, ("forward", "backward")) == "backward"
        self._set(
            input=validate.shape("input (x)", self.input, range(2, 9)),
            groups=validate.integer("groups", self.groups, 1),
            weight=validate.boolean("weight", self.weight),
            bias=validate.boolean("bias", self.bias) and not backward,
            dtype=narrow_dtype_name(self.dtype),
        )
        if self.input[1] % self.groups or self.plane * max(self.group_channels, self.input[0]) > _LARGEST:
            raise ArgumentError(f"the groups must be equal, and a group or a channel have at most {_LARGEST} elements")

    @property
    def plane(self) -> int:
        return math.prod(self.input[2:])

    @property
    def group_channels(self) -> int:
        return self.input[1] // self.groups

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        def dense(access: Literal["read", "write"], shape: Shape, *names: str) -> list[Operand | None]:
            present = {"weight": self.weight, "bias": self.bias}
            strides = dense_strides(shape)
            return [
                Operand(name, shape, strides, self.dtype, access) if present.get(name, True) else None for name in names
            ]

        x, vector, statistics = self.input, self.input[1:2], ((self.input[0], self.groups), "mean", "inv_std")
        if self.direction == "forward":
            read = dense("read", x, "x") + dense("read", vector, "weight", "bias")
            return *read, *dense("write", x, "y"), *dense("write", *statistics)
        read = dense("read", x, "dy", "x") + dense("read", *statistics) + dense("read", vector, "weight")
        return *read, *dense("write", x, "dx"), *dense("write", vector, "dweight", "dbias")

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x", "weight", "bias") if self.direction == "forward" else ("dy", "x", "mean", "inv_std", "weight")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        optional = ("weight", "bias") if fields["direction"] == "forward" else ("weight",)
        words = ["group_norm", fields["direction"], f"x={shape_text(fields['input'])}", f"groups={fields['groups']}"]
        return [*words, fields["dtype"], *(f"no-{name}" for name in optional if not fields[name])]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.expected(self, inputs, scalars, rng)
