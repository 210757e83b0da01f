"""An epilogue on its own, run in place after a plain convolution."""

from dataclasses import dataclass
from functools import cached_property

from autotuned.ops.convolution import Epilogue
from autotuned.ops.layout import Shape, dense_strides
from autotuned.ops.problem import Operand


@dataclass(frozen=True)
class Finish:
    """Plans take a convolution's five pointers, of which FIRST and SECOND are absent, and the epilogue's scalars.

    Every device has a family for it, whose first guess is used without a search.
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
