"""A convolution as families and rewrites see it: never transposed, with its padding spelled out."""

import math
from dataclasses import dataclass

from autotuned.base.caching import cached_property
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.epilogue import Epilogue
from autotuned.core.problem import Operand

DIRECTIONS = ("forward", "backward_data", "backward_weight")


@dataclass(frozen=True)
class Convolution:
    """y[n, k, p] = sum over c, r of x[n, c, p * stride + r * dilation - padding] * w[k, c, r], or a gradient of it.

    FIRST, SECOND and OUT are (x, w, y) forward, (dy, w, dx) for the data gradient and (dy, x, dw) for the weight's.
    All three share one layout. Nothing is empty. A data gradient has an epilogue when it is a transposed convolution.
    """

    direction: str
    x: Shape
    w: Shape
    y: Shape
    stride: Shape
    padding: Shape  # before each axis; what comes after follows from the shapes
    dilation: Shape
    groups: int
    dtype: str
    channels_last: bool
    allow_tf32: bool  # only ever true for float32
    epilogue: Epilogue = Epilogue()

    @property
    def rank(self) -> int:
        return len(self.x) - 2

    @cached_property
    def padding_after(self) -> Shape:
        """The padding that gives y's shape, as near to `padding` as it can be. Negative where x's end is cut off."""
        axes = zip(self.x[2:], self.w[2:], self.y[2:], self.stride, self.padding, self.dilation, strict=True)
        after = []
        for size, taps, positions, stride, before, dilation in axes:
            least = (positions - 1) * stride + (taps - 1) * dilation + 1 - size - before
            after.append(min(max(before, least), least + stride - 1))
        return tuple(after)

    @property
    def is_pointwise(self) -> bool:
        """Whether each position of y comes from the same position of x alone."""
        one_tap = set(self.w[2:]) == {1} and set(self.stride) == {1}
        return one_tap and self.x[2:] == self.y[2:] and not any(self.padding)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.y) * math.prod(self.w[1:])

    @property
    def reduction_length(self) -> int:
        """The most products that meet in one element of the output."""
        if self.direction == "forward":
            return math.prod(self.w[1:])
        if self.direction == "backward_data":
            return self.w[0] // self.groups * math.prod(self.w[2:])
        return self.y[0] * math.prod(self.y[2:])

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        first, second, out = {
            "forward": (("x", self.x), ("w", self.w), self.y),
            "backward_data": (("dy", self.y), ("w", self.w), self.x),
            "backward_weight": (("dy", self.y), ("x", self.x), self.w),
        }[self.direction]
        out_strides = self.strides(out)
        return (
            *(Operand(name, shape, self.strides(shape), self.dtype) for name, shape in (first, second)),
            Operand("out", out, out_strides, self.dtype, "write"),
            Operand("bias", (out[1],), (1,), self.dtype) if self.epilogue.bias else None,
            Operand("side_input", out, out_strides, self.dtype) if self.epilogue.side_input else None,
        )

    def strides(self, shape: Shape) -> Shape:
        return dense_strides(shape, self.channels_last)
