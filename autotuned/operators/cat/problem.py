"""Concatenation. Only the PyTorch drop-in poses it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.core.strided import Strided
from autotuned.operators.elementwise.problem import ElementwiseProblem


def joined_shape(inputs: Sequence[Strided], axis: int) -> Shape:
    first = inputs[0].shape
    return (*first[:axis], sum(each.shape[axis] for each in inputs), *first[axis + 1 :])


@dataclass(frozen=True, kw_only=True)
class CatProblem(Problem):
    """Plans take the inputs and then the result, whose `strides` and `dtype` these are."""

    group: ClassVar[str] = "aten::cat"

    inputs: tuple[Strided, ...]
    axis: int
    strides: Shape
    dtype: str

    def __post_init__(self) -> None:
        inputs = tuple(Strided.checked(*each) for each in self.inputs)
        axis = validate.integer("axis", self.axis, 0, min(len(each.shape) for each in inputs) - 1)
        if len({(each.shape[:axis], each.shape[axis + 1 :]) for each in inputs}) > 1:
            raise ArgumentError(f"the tensors differ in shape, and not only along axis {axis}")
        _, strides, dtype = Strided.checked(joined_shape(inputs, axis), self.strides, self.dtype)
        self._set(inputs=inputs, axis=axis, strides=strides, dtype=dtype)
        if any(self.offset_bytes(start) % 16 for start, _ in self.pieces):
            raise ArgumentError("a tensor's place in the result is not aligned to 16 bytes")

    @cached_property
    def pieces(self) -> list[tuple[int, ElementwiseProblem]]:
        """Where each input starts along the axis, and its copy."""
        pieces, start = [], 0
        for each in self.inputs:
            copy = ElementwiseProblem(
                operation="copy", shape=each.shape, strides=self.strides, dtype=self.dtype, inputs=(each,)
            )
            pieces.append((start, copy))
            start += each.shape[self.axis]
        return pieces

    def offset_bytes(self, start: int) -> int:
        return start * self.strides[self.axis] * ITEMSIZE[self.dtype]

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        result = Operand("out", joined_shape(self.inputs, self.axis), self.strides, self.dtype, "write")
        return *map(Strided.operand, self.inputs, self.arguments), result

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(f"x{slot}" for slot in range(len(self.inputs)))

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        inputs = [Strided(*each) for each in fields["inputs"]]
        result = Strided(joined_shape(inputs, fields["axis"]), fields["strides"], fields["dtype"])
        return ["cat", ", ".join(map(str, inputs)), "to", str(result)]

    def checks(self) -> Sequence[Check]:
        return [Check(dict.fromkeys(range(len(self.inputs)), (0.0, 2.0)))]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        for slot, (start, copy) in enumerate(self.pieces):
            for expected in copy.expected({0: inputs[slot]}, scalars, rng):
                moved = tuple(index + start * (axis == self.axis) for axis, index in enumerate(expected.indices))
                yield dataclasses.replace(expected, slot=len(self.inputs), indices=moved)
