"""The copies and sums that rewrites put around a kernel."""

from dataclasses import dataclass

from autotuned.base.caching import cached_property
from autotuned.core.problem import Operand

SOURCE, DESTINATION = range(2)


@dataclass(frozen=True)
class Axis:
    """One loop of a copy, with its strides in elements."""

    size: int
    source: int
    destination: int
    filled: int  # from this index on, zeros are written
    steps: tuple[int, ...] = ()  # how far an index moves in each window


@dataclass(frozen=True)
class Window:
    """A position is inside where 0 <= start + the sum of index * step < size."""

    start: int
    size: int


@dataclass(frozen=True)
class Rearrange:
    """A copy that permutes, repeats, pads and crops in one pass. It writes each element of its destination once.

    Outside a window, it writes zeros; or, if it `crops`, nothing.
    """

    axes: tuple[Axis, ...]
    windows: tuple[Window, ...]
    crops: bool
    starts: tuple[int, int]  # the offsets of the first position in SOURCE and DESTINATION, which may lie outside
    sizes: tuple[int, int]
    dtype: str

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        return (
            Operand("source", (self.sizes[SOURCE],), (1,), self.dtype),
            Operand("destination", (self.sizes[DESTINATION],), (1,), self.dtype, "write"),
        )


@dataclass(frozen=True)
class Total:
    """The sum of `parts` tensors that start `pitch` elements apart, formed in the accumulator type in a fixed order."""

    parts: int
    size: int
    pitch: int
    dtype: str

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        return (
            Operand("source", (self.parts, self.pitch), (self.pitch, 1), self.dtype),
            Operand("destination", (self.size,), (1,), self.dtype, "write"),
        )
