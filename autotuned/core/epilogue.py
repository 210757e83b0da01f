"""What may follow a convolution or a matrix product: a scale, a side input, a bias and an activation."""

from dataclasses import dataclass

import numpy as np

from autotuned.base.caching import cached_property
from autotuned.base.dtypes import Array
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.problem import Operand

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "elu")
# The slots of the pointers that a product's plan takes.
FIRST, SECOND, OUT, BIAS, SIDE_INPUT = range(5)
# The indices of its scalars.
SCALE, SIDE_SCALE, LEAKY_SLOPE = range(3)


@dataclass(frozen=True)
class Epilogue:
    """out = activation(scale * out + side_scale * side_input + bias), with the bias along axis 1.

    Plans take the scalars (scale, side_scale, leaky_slope); scale is 1 unless `scaled`.
    """

    bias: bool = False
    activation: str | None = None
    side_input: bool = False
    scaled: bool = False

    def __bool__(self) -> bool:
        return self.bias or self.side_input or self.scaled or self.activation is not None


@dataclass(frozen=True)
class Finish:
    """An epilogue as a pass of its own, in place.

    Plans take a product's five pointers, of which FIRST and SECOND are absent, and the epilogue's scalars.
    """

    shape: Shape
    dtype: str
    channels_last: bool
    epilogue: Epilogue

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        strides = dense_strides(self.shape, self.channels_last)
        return (
            None,
            None,
            Operand("out", self.shape, strides, self.dtype, "update"),
            Operand("bias", (self.shape[1],), (1,), self.dtype) if self.epilogue.bias else None,
            Operand("side_input", self.shape, strides, self.dtype) if self.epilogue.side_input else None,
        )


def activate(values: Array, activation: str | None, leaky_slope: float) -> Array:
    match activation:
        case "relu":
            values = np.maximum(values, 0)
        case "relu6":
            values = np.clip(values, 0, 6)
        case "leaky_relu":
            values = np.where(values < 0, values * leaky_slope, values)
        case "elu":
            values = np.where(values < 0, np.expm1(np.minimum(values, 0)), values)
    return values
