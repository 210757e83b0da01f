"""Max pooling with indices. Only the PyTorch drop-in poses it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import INDEX, dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, layout_name, names_channels_last, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.max_pool import reference

_LONGEST_WINDOW = 5  # kernels unroll it
_MOST_IMAGE_OUTPUTS = 2**23  # the check of a gradient holds one image's indices on the host


@dataclass(frozen=True, kw_only=True)
class MaxPoolProblem(Problem):
    """Plans take (x, y, indices) forward and (dy, indices, dx) backward.

    An index counts the pixels of x's plane or volume, row by row: that of a window's last NaN, else of its first
    maximum.
    """

    group: ClassVar[str] = "aten::max_pool2d"  # the plain name is free for users' tunable functions
    rank: ClassVar[int] = 2

    input: Shape
    window: Shape
    stride: Shape
    padding: Shape = (0,)
    ceil_mode: bool = False
    dtype: str = "float32"
    layout: str = "NCHW"
    direction: str = "forward"

    def __post_init__(self) -> None:
        self._set(
            input=validate.shape("input (x)", self.input, range(self.rank + 2, self.rank + 3)),
            window=validate.per_axis("window", self.window, self.rank, 1),
            stride=validate.per_axis("stride", self.stride, self.rank, 1),
            padding=validate.per_axis("padding", self.padding, self.rank, 0),
            ceil_mode=validate.boolean("ceil_mode", self.ceil_mode),
            dtype=dtype_name("dtype", self.dtype),
            layout=layout_name(self.rank + 2, names_channels_last(self.layout)),
            direction=validate.one_of("direction", self.direction, ("forward", "backward")),
        )
        if max(*self.window, *self.stride) > _LONGEST_WINDOW:
            raise ArgumentError(f"window is {self.window} and stride {self.stride}; the limit is {_LONGEST_WINDOW}")
        if any(2 * padding > window for padding, window in zip(self.padding, self.window, strict=True)):
            raise ArgumentError(f"padding is {self.padding}; it may be at most half of the window {self.window}")
        if min(self.output[2:]) < 1:
            raise ArgumentError(f"input (x) of shape {self.input} is smaller than the window {self.window}")
        if self.image_channels * math.prod(self.output[2:]) > _MOST_IMAGE_OUTPUTS:
            raise ArgumentError(f"input (x) of shape {self.input} has images past the limit of 2^23 outputs")

    @property
    def channels_last(self) -> bool:
        return names_channels_last(self.layout)

    @property
    def image_channels(self) -> int:
        """With channels first, each plane is an image of its own."""
        return self.input[1] if self.channels_last else 1

    @cached_property
    def output(self) -> Shape:
        sizes = []
        for size, window, stride, padding in zip(self.input[2:], self.window, self.stride, self.padding, strict=True):
            last = (size + 2 * padding - window + self.ceil_mode * (stride - 1)) // stride
            sizes.append(last + (last * stride < size + padding))  # no window starts in the padding behind
        return (*self.input[:2], *sizes)

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        def dense(name: str, shape: Shape, access: Literal["read", "write"], dtype: str = self.dtype) -> Operand:
            return Operand(name, shape, dense_strides(shape, self.channels_last), dtype, access)

        x, y = self.input, self.output
        if self.direction == "forward":
            return dense("x", x, "read"), dense("y", y, "write"), dense("indices", y, "write", INDEX)
        return dense("dy", y, "read"), dense("indices", y, "read", INDEX), dense("dx", x, "write")

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x",) if self.direction == "forward" else ("dy", "indices")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        sizes = [f"{name}={shape_text(fields[name])}" for name in ("window", "stride", "padding") if any(fields[name])]
        words = ["max_pool", fields["direction"], f"x={shape_text(fields['input'])}", *sizes]
        return [*words, fields["dtype"], fields["layout"], *["ceil"] * fields["ceil_mode"]]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.expected(self, inputs, rng)
