"""A convolution whose filters and bias take in the batch norm that follows it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.layout import Shape
from autotuned.core.epilogue import FIRST, SECOND
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.chain.problem import ChainProblem
from autotuned.operators.conv.problem import ConvProblem
from autotuned.operators.conv_chain import reference

_GEOMETRY = ("input", "stride", "padding", "dilation", "groups", "dtype", "layout")
_DTYPES = ("bfloat16", "float32")  # float16 has too small a range for the scaled filters


@dataclass(frozen=True, kw_only=True)
class ConvChainProblem(Problem):
    """y = activation(batch_norm(conv(x, filters) + filter_bias) + other), with the norm's running statistics.

    Plans have a forward chain's operands and stages, with the convolution's x for the norm's, and then the filters and
    their bias. They take the epilogue's scalars, and then eps.
    """

    group: ClassVar[str] = "aten::conv_chain"
    compile_s: ClassVar[float] = 0.5
    allow_tf32: ClassVar[bool] = True

    input: Shape
    filters: Shape
    stride: int | Shape = 1
    padding: int | Shape = 0
    dilation: int | Shape = 1
    groups: int = 1
    dtype: str = "float32"
    layout: str = "NCHW"
    filter_bias: bool = False
    affine: bool = True
    adds: bool = False
    activation: str | None = None

    def __post_init__(self) -> None:
        validate.one_of("dtype", self.dtype, _DTYPES)
        self._set(filters=self.folded.weight, **{name: getattr(self.folded, name) for name in _GEOMETRY})

    @cached_property
    def folded(self) -> ConvProblem:
        geometry = {name: getattr(self, name) for name in _GEOMETRY}
        return ConvProblem(**geometry, weight=self.filters, bias=True, side_input=self.adds, activation=self.activation)

    @cached_property
    def chain(self) -> ChainProblem:
        shared = {name: getattr(self, name) for name in ("dtype", "layout", "adds", "activation")}
        shared |= {"weight": self.affine, "bias": self.affine}
        return ChainProblem(norm="batch", input=self.folded.output, training=False, **shared)

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        x, filters = self.folded.operands[FIRST], self.folded.operands[SECOND]
        assert filters
        bias = Operand("filter_bias", self.filters[:1], (1,), self.dtype) if self.filter_bias else None
        return x, *self.chain.operands[1:], dataclasses.replace(filters, name="filters"), bias

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.operands if operand and operand.access != "write")

    @property
    def flops(self) -> int:
        return self.folded.flops

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        plain = {"transposed": False, "direction": "forward", "output_padding": (0,), "allow_tf32": True, "scale": 1}
        given = {"weight": fields["filters"], "bias": fields["filter_bias"], "side_input": False, "activation": None}
        links = ["conv", "batch_norm", *["add"] * fields["adds"], *filter(None, [fields["activation"]])]
        geometry = ConvProblem.caption({**fields, **plain, **given})[2:]
        return ["chain", "+".join(links), "inference", *geometry, *["no-weight"] * (not fields["affine"])]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.expected(self, inputs, scalars, rng)
