"""A matrix product, as users pose it and as families see it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import dtype_name, product_tolerance
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, shape_text
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values, sample_axis

# Above this many products an element, more samples would cost more than the search.
_LONG_REDUCTION = 100_000


@dataclass(frozen=True, kw_only=True)
class MatmulProblem(Problem):
    """a @ b + bias, where a is (m, k) or (batch, m, k) and b is (k, n) or (batch, k, n).

    A side with no batch axis is shared across the other's. `transpose_a` and `transpose_b` leave the shapes as they
    are: they say that the operand is a transposed view, with its columns contiguous in memory. The result is
    contiguous, and the bias has one value for each of its n columns. Plans take the pointers (a, b, out, bias).
    """

    group: ClassVar[str] = "matmul"

    a: Shape
    b: Shape
    transpose_a: bool = False
    transpose_b: bool = False
    bias: bool = False
    dtype: str = "float32"
    allow_tf32: bool = False

    def __post_init__(self) -> None:
        a, b = validate.shape("a", self.a, range(2, 4)), validate.shape("b", self.b, range(2, 4))
        dtype = dtype_name("dtype", self.dtype)
        self._set(
            a=a,
            b=b,
            transpose_a=validate.boolean("transpose_a", self.transpose_a),
            transpose_b=validate.boolean("transpose_b", self.transpose_b),
            bias=validate.boolean("bias", self.bias),
            dtype=dtype,
            allow_tf32=validate.boolean("allow_tf32", self.allow_tf32) and dtype == "float32",
        )
        if a[-1] != b[-2]:
            raise ArgumentError(f"a has shape {a} and b {b}; a needs as many columns as b has rows")
        if len(a) == len(b) == 3 and a[0] != b[0]:
            raise ArgumentError(
                f"a has shape {a} and b {b}; give both the same batch size, or leave the batch axis out of one"
            )
        if self.bias and self.k == 0 and all(self.output):
            raise ArgumentError(f"a has shape {a}, with no columns; leave out the bias, which would be the result")
        validate.shape("the output", self.output, range(2, 4))

    @property
    def m(self) -> int:
        return self.a[-2]

    @property
    def n(self) -> int:
        return self.b[-1]

    @property
    def k(self) -> int:
        return self.a[-1]

    @property
    def batch(self) -> int:
        return math.prod(self.output[:-2])

    @property
    def output(self) -> Shape:
        return (*(self.a[:-2] or self.b[:-2]), self.m, self.n)

    @property
    def reduction_length(self) -> int:
        return self.k

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.output) * self.k

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        def matrices(name: str, shape: Shape, transposed: bool) -> Operand:
            strides = dense_strides(shape)
            return Operand(name, shape, (*strides[:-2], 1, max(shape[-2], 1)) if transposed else strides, self.dtype)

        return (
            matrices("a", self.a, self.transpose_a),
            matrices("b", self.b, self.transpose_b),
            Operand("out", self.output, dense_strides(self.output), self.dtype, "write"),
            Operand("bias", (self.n,), (1,), self.dtype) if self.bias else None,
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("a", "b", "bias")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        sides = [f"{side}={shape_text(fields[side])}{'.T' * fields[f'transpose_{side}']}" for side in "ab"]
        return ["matmul", *sides, fields["dtype"], *["tf32"] * fields["allow_tf32"], *["+bias"] * fields["bias"]]

    def checks(self) -> Sequence[Check]:
        # Sums of k products then have a variance of 1, safely inside float16.
        factor = (0.0, math.sqrt(3) * max(self.k, 1) ** -0.25)
        return [Check({FIRST: factor, SECOND: factor} | ({BIAS: (0.0, 1.0)} if self.bias else {}))]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        count = 2 if self.k > _LONG_REDUCTION else 6
        axes = [sample_axis(size, count if axis < 2 else 3, rng) for axis, size in enumerate(self.output[::-1])][::-1]
        *batch, rows, columns = axes
        terms = np.arange(self.k)
        a = inputs[FIRST](*np.ix_(*batch[: len(self.a) - 2], rows, terms))
        b = inputs[SECOND](*np.ix_(*batch[: len(self.b) - 2], terms, columns))
        values = np.einsum("...mk,...kn->...mn", a, b)
        tolerance = product_tolerance(self.dtype, self.allow_tf32, self.k) * (1 + abs(values))
        if self.bias:
            values += inputs[BIAS](columns)
        yield Expected(OUT, np.ix_(*axes), values, tolerance)
