"""A copy, or arithmetic element by element. Only the PyTorch drop-in poses it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import decode, encode
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values, sample_positions
from autotuned.core.strided import Strided

_OPERATIONS = {"copy": np.positive, "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


@dataclass(frozen=True, kw_only=True)
class ElementwiseProblem(Problem):
    """The arithmetic is float32's, and is rounded once. `shape`, `strides` and `dtype` are the result's.

    Plans take (a, out) for a copy and (a, b, out) otherwise. In place, `inputs` holds b alone and plans take (a, b).
    """

    group: ClassVar[str] = "aten::elementwise"

    operation: str
    shape: Shape
    strides: Shape
    dtype: str
    inputs: tuple[Strided, ...]
    in_place: bool = False

    def __post_init__(self) -> None:
        result = Strided.checked(self.shape, self.strides, self.dtype)
        self._set(
            operation=validate.one_of("operation", self.operation, list(_OPERATIONS)),
            **result._asdict(),
            inputs=tuple(Strided.checked(*each) for each in self.inputs),
            in_place=validate.boolean("in_place", self.in_place),
        )
        for each in self.inputs:
            sizes = zip(reversed(each.shape), reversed(self.shape), strict=False)
            if len(each.shape) > len(self.shape) or any(size not in (1, full) for size, full in sizes):
                raise ArgumentError(f"a tensor of shape {each.shape} does not broadcast to {self.shape}")

    @property
    def result(self) -> Strided:
        return Strided(self.shape, self.strides, self.dtype)

    @property
    def sources(self) -> tuple[Strided, ...]:
        return (self.result, *self.inputs) if self.in_place else self.inputs

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        if self.in_place:
            return self.result.operand("a", "update"), self.inputs[0].operand("b")
        return *map(Strided.operand, self.inputs, "ab"), self.result.operand("out", "write")

    @property
    def result_slot(self) -> int:
        return 0 if self.in_place else len(self.inputs)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.in_place * self.result.operand("a").nbytes

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("a", "b")[: len(self.sources)]

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        inputs = ", ".join(str(Strided(*each)) for each in fields["inputs"])
        result = Strided(fields["shape"], fields["strides"], fields["dtype"])
        return [fields["operation"], inputs, "into" if fields["in_place"] else "to", str(result)]

    def checks(self) -> Sequence[Check]:
        # A trial in place repeats, and with factors near 1 it stays finite.
        return [Check(dict(zip(range(len(self.sources)), [(0.0, 2.0), (1.0, 0.25)], strict=False)))]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        at = sample_positions(self.shape, rng)
        values = [
            inputs[slot](*(index * (size > 1) for index, size in zip(at[-len(shape) :], shape, strict=True)))
            for slot, (shape, _, _) in enumerate(self.sources)
        ]
        exact = _OPERATIONS[self.operation](*(each.astype(np.float32) for each in values))
        yield Expected(self.result_slot, at, decode(encode(exact, self.dtype), self.dtype), 0.0)
