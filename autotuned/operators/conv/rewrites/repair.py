"""The passes that keep a rewrite from spreading infinities and NaNs.

Some rewrites multiply by zeros that the filter did not have, and zero times a NaN is a NaN. So one pass looks for such
a value, in the data or in the result, whichever is smaller. If it finds one, a second computes every result that is not
finite again, from the convolution's definition. Both are decided on the device, so the host never waits.
"""

from dataclasses import dataclass

from autotuned.base.caching import cached_property
from autotuned.core.problem import Operand
from autotuned.operators.conv.convolution import Convolution

FLAGS = 512  # one for each block that looks, so that nothing has to be cleared first


@dataclass(frozen=True)
class Notice:
    """Takes (values, flags), and leaves some flag other than 0 if a value is not finite."""

    size: int
    dtype: str

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        return Operand("values", (self.size,), (1,), self.dtype), Operand("flags", (FLAGS,), (1,), "float32", "write")


@dataclass(frozen=True)
class Repair:
    """Takes the convolution's FIRST, SECOND and OUT, and then the flags."""

    conv: Convolution

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        return *self.conv.operands[:3], Operand("flags", (FLAGS,), (1,), "float32")
