"""Batch norm as users pose it and as families see it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import accumulator, dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, layout_name, names_channels_last, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.batch_norm import reference


@dataclass(frozen=True, kw_only=True)
class BatchNormProblem(Problem):
    """Batch norm of 2 to 5 dimensions. `weight`, `bias` and `running_stats` say which tensors are given.

    Plans take the scalars (momentum, eps), and these pointers, all vectors being of the accumulator type:
    forward (x, running_mean, running_var, weight, bias, y, mean, inv_std),
    backward (dy, x, weight, mean, inv_std, dx, dweight, dbias).
    Outside training, mean and inv_std are the running statistics in the form that the backward pass takes.
    """

    group: ClassVar[str] = "batch_norm"

    input: Shape
    dtype: str = "float32"
    layout: str = "NCHW"
    direction: str = "forward"
    training: bool | None = None  # as in the functions: False forward, True backward
    weight: bool = True
    bias: bool = True
    running_stats: bool = True
    momentum: float = 0.1
    eps: float = 1e-5

    def __post_init__(self) -> None:
        x = validate.shape("input (x)", self.input, range(2, 6))
        backward = validate.one_of("direction", self.direction, ("forward", "backward")) == "backward"
        self._set(
            input=x,
            dtype=dtype_name("dtype", self.dtype),
            layout=layout_name(len(x), names_channels_last(self.layout)),
            training=backward if self.training is None else validate.boolean("training", self.training),
            weight=validate.boolean("weight", self.weight),
            # The backward pass reads neither, so they must not split its key.
            bias=validate.boolean("bias", self.bias) or backward,
            running_stats=validate.boolean("running_stats", self.running_stats) or backward,
            momentum=validate.real("momentum", self.momentum),
            eps=validate.real("eps", self.eps),
        )
        if not self.training and not self.running_stats:
            raise ArgumentError("running_mean and running_var are needed outside training; pass them, or training=True")
        if self.training and self.reduction_length == 1:
            raise ArgumentError(f"input (x) of shape {x} has one value for each channel; training needs at least two")
        if not self.eps >= 0:
            raise ArgumentError(f"eps is {self.eps}; it must be at least 0")

    @property
    def channels_last(self) -> bool:
        return names_channels_last(self.layout)

    @property
    def reduction_length(self) -> int:
        return self.input[0] * math.prod(self.input[2:])

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        def data(name: str, access: Literal["read", "write"] = "read") -> Operand:
            return Operand(name, self.input, dense_strides(self.input, self.channels_last), self.dtype, access)

        def vector(name: str, access: Literal["read", "write", "update"] = "read") -> Operand:
            return Operand(name, (self.input[1],), (1,), accumulator(self.dtype), access)

        weight = vector("weight") if self.weight else None
        if self.direction == "backward":
            results = data("dx", "write"), vector("dweight", "write"), vector("dbias", "write")
            return (data("dy"), data("x"), weight, vector("mean"), vector("inv_std"), *results)
        running = [
            vector(name, "update" if self.training else "read") if self.running_stats else None
            for name in ("running_mean", "running_var")
        ]
        results = data("y", "write"), vector("mean", "write"), vector("inv_std", "write")
        return (data("x"), *running, weight, vector("bias") if self.bias else None, *results)

    @property
    def arguments(self) -> tuple[str, ...]:
        if self.direction == "backward":
            return ("dy", "x", "weight", "mean", "inv_std")
        return ("x", "running_mean", "running_var", "weight", "bias")

    @property
    def scalars(self) -> Scalars:
        return (self.momentum, self.eps)

    def stored_fields(self) -> dict[str, Any]:
        stored = super().stored_fields()
        del stored["momentum"], stored["eps"]
        return stored

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        mode, x = "training" if fields["training"] else "inference", f"x={shape_text(fields['input'])}"
        absent = [f"no-{name}" for name in ("weight", "bias", "running_stats") if not fields[name]]
        return ["batch_norm", fields["direction"], mode, x, fields["dtype"], fields["layout"], *absent]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.expected(self, inputs, scalars, rng)
