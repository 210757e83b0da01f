"""A dense tensor that holds another's elements in a new order, and the copies between the two."""

import math
from dataclasses import dataclass

from autotuned.base.caching import cached_property
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.rearrange import Axis, Rearrange, Window


@dataclass(frozen=True)
class Part:
    """An axis of the packed tensor. It moves along `axis` of the original, by `step`."""

    axis: int
    used: int
    step: int = 1
    padding: int = 0  # zeros that follow
    cover: int = 0  # how far unpacking counts, where it takes another count than `used` to reach every element
    skew: int = 0  # elements that it moves besides, along an axis that it never leaves
    repeats: bool = False  # each index holds the whole original, so that unpacking gives as many tensors

    @property
    def size(self) -> int:
        return self.used + self.padding


@dataclass(frozen=True)
class Packing:
    """Whatever falls outside the original is zero."""

    shape: Shape
    strides: Shape
    starts: Shape  # where the first packed element lies on each axis of the original
    parts: tuple[Part, ...]  # the outermost first
    dtype: str
    origin: int = 0  # the offset of the original's first element, where strides are negative

    @property
    def size(self) -> int:
        return math.prod(part.size for part in self.parts)

    @property
    def repeats(self) -> int:
        return math.prod(part.used for part in self.parts if part.repeats)

    @cached_property
    def is_identity(self) -> bool:
        copy = self.pack()
        in_place = all(axis.size == 1 or axis.source == axis.destination for axis in copy.axes)
        whole = not copy.windows and not self.origin and not any(part.padding for part in self.parts)
        return in_place and whole and self.size == math.prod(self.shape)

    def pack(self) -> Rearrange:
        bounded = self._overrun([part.used for part in self.parts])
        axes = tuple(
            Axis(part.size, self._stride(part), packed, part.used, _steps(part, bounded))
            for part, packed in self._with_packed_strides()
        )
        sizes = math.prod(self.shape), self.size
        return Rearrange(axes, self._windows(bounded), False, (self._start, 0), sizes, self.dtype)

    def unpack(self) -> Rearrange:
        """The reverse, where no element was packed twice, except by a part that `repeats`."""
        size = math.prod(self.shape)
        bounded = self._overrun([part.cover or part.used for part in self.parts])
        axes = []
        for part, packed in self._with_packed_strides():
            count, stride = part.cover or part.used, self._stride(part) + part.repeats * size
            axes.append(Axis(count, packed, stride, min(part.used, count), _steps(part, bounded)))
        sizes = self.size, size * self.repeats
        return Rearrange(tuple(axes), self._windows(bounded), True, (0, self._start), sizes, self.dtype)

    @property
    def _start(self) -> int:
        return self.origin + sum(start * stride for start, stride in zip(self.starts, self.strides, strict=True))

    def _stride(self, part: Part) -> int:
        return part.step * self.strides[part.axis] + part.skew

    def _with_packed_strides(self) -> list[tuple[Part, int]]:
        return list(zip(self.parts, dense_strides([part.size for part in self.parts]), strict=True))

    def _overrun(self, counts: list[int]) -> list[int]:
        """The original's axes that the parts leave at either end."""
        lowest, highest = list(self.starts), list(self.starts)
        for part, count in zip(self.parts, counts, strict=True):
            (highest if part.step > 0 else lowest)[part.axis] += part.step * (count - 1)
        return [axis for axis, size in enumerate(self.shape) if lowest[axis] < 0 or highest[axis] >= size]

    def _windows(self, bounded: list[int]) -> tuple[Window, ...]:
        return tuple(Window(self.starts[axis], self.shape[axis]) for axis in bounded)


def _steps(part: Part, bounded: list[int]) -> Shape:
    return tuple(part.step * (part.axis == axis) for axis in bounded)
