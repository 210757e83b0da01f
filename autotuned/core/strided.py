"""Tensors with any strides, as the keys of copies, arithmetic and sums hold them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from autotuned.base import validate
from autotuned.base.dtypes import narrow_dtype_name
from autotuned.base.layout import Shape, dense_strides, same_memory, shape_text
from autotuned.core.problem import Operand

_RANKS = range(1, 9)


class Strided(NamedTuple):
    shape: Shape
    strides: Shape  # in elements
    dtype: str

    @classmethod
    def checked(cls, shape: Any, strides: Any, dtype: Any) -> "Strided":
        sizes = validate.shape("a tensor", shape, _RANKS)
        return cls(
            sizes, tuple(validate.integer("a stride", one, 0, 2**48) for one in strides), narrow_dtype_name(dtype)
        )

    @classmethod
    def dense(cls, shape: Shape, dtype: str, channels_last: bool = False) -> "Strided":
        return cls(shape, dense_strides(shape, channels_last), dtype)

    def permuted(self, *order: int) -> "Strided":
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def strides_within(self, shape: Shape) -> Shape:
        """When it is broadcast to `shape`."""
        own = (stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return (*[0] * (len(shape) - len(self.shape)), *own)

    def operand(self, name: str, access: Literal["read", "write", "update"] = "read") -> Operand:
        return Operand(name, *self, access)

    def __str__(self) -> str:
        strides = (
            "" if same_memory(self.shape, self.strides, dense_strides(self.shape)) else f"/{shape_text(self.strides)}"
        )
        return f"{shape_text(self.shape)}{strides} {self.dtype}"


def innermost_first(shape: Shape, strides: Sequence[int]) -> list[int]:
    """The axes that have more than one element, as they lie in memory."""
    return sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: strides[axis])


def joined(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sizes and strides from the innermost, with neighbours that count like one axis as one."""
    runs: list[tuple[int, int]] = []
    for size, stride in axes:
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, stride))
    return runs
