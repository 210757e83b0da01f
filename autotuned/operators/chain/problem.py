"""The one description of a chain, from which its kernels, its reference and its unfused sequence all follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import narrow_dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, layout_name, names_channels_last, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.chain import reference

NORMS = ("batch", "group", "layer")
ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "silu", "hardswish", "gelu", "gelu_tanh")
LARGE_BYTES = 16 << 20  # of x; the host takes longer over a smaller chain's calls than the device does
_LARGEST = 2**25  # the check holds all elements of a statistic, and of a channel, on the host


@dataclass(frozen=True, kw_only=True)
class ChainProblem(Problem):
    """Each link rounds its result to `dtype`, as it would if it ran alone.

        forward    y = cast(activation(norm(cast(x)) + other))
        backward   g = activation'(cast(dy + other)),  dx = cast(norm'(g, cast(x)))

    Plans take the operands below in their order, and the scalars (momentum, eps, leaky ReLU's slope). They have two
    stages, of which the second is all that reads a forward pass's `other`, so the first can run before that exists.

    `kept` holds in float32 the small tensors as the pass saw them, since a program may change those afterwards: weight,
    bias, mean, inv_std, and outside training the variance. With the forward pass's, as `forward_kept`, the backward
    pass recomputes the activation's input. Where that had a residual in it, it reads `saved` instead.
    """

    group: ClassVar[str] = "aten::chain"

    norm: str  # an instance norm is a batch norm of one sample
    input: Shape  # for a layer norm, a matrix
    layout: str = "NCHW"
    groups: int = 1
    direction: str = "forward"
    training: bool = True
    dtype: str = "float32"  # the norm's own
    source: str | None = None  # x's dtype, if that is another
    result: str | None = None  # y's or dx's
    gradient: str | None = None  # dy's
    adds: bool = False
    activation: str | None = None
    reads_saved: bool = False
    weight: bool = True
    bias: bool = True  # backward, whether its gradient is wanted
    weight_gradient: bool = True
    running_stats: bool = True
    compiled: bool = False  # PyTorch's candidate is the code that Inductor generates

    def __post_init__(self) -> None:
        backward = validate.one_of("direction", self.direction, ("forward", "backward")) == "backward"
        is_batch, dtype = validate.one_of("norm", self.norm, NORMS) == "batch", narrow_dtype_name(self.dtype)
        x = validate.shape("input (x)", self.input, range(2, 3 if self.norm == "layer" else 6))
        if self.activation is not None:
            validate.one_of("activation", self.activation, [name for name in ACTIVATIONS if name])
        self._set(
            input=x,
            layout=layout_name(len(x), is_batch and names_channels_last(self.layout)),
            groups=validate.integer("groups", self.groups, 1) if self.norm == "group" else 1,
            dtype=dtype,
            source=narrow_dtype_name(self.source or dtype),
            result=narrow_dtype_name(self.result or dtype),
            gradient=narrow_dtype_name((backward and self.gradient) or dtype),
            reads_saved=self.reads_saved and backward and self.activation is not None,
            weight_gradient=self.weight_gradient and self.weight and backward,
            running_stats=self.running_stats and is_batch and not backward,
        )
        if not (self.training or self.running_stats):
            raise ArgumentError("only the forward pass of a batch norm with running statistics can be outside training")
        if x[1] % self.groups or max(self.reduction_length, math.prod(x) // x[1]) > _LARGEST:
            raise ArgumentError(f"groups must be equal, and a statistic or a channel have at most {_LARGEST} elements")
        if self.training and self.reduction_length < 2:
            raise ArgumentError(f"input (x) of shape {x} has one value for each statistic; a norm needs at least two")

    @property
    def is_forward(self) -> bool:
        return self.direction == "forward"

    @property
    def statistics(self) -> int:
        """How many means there are."""
        return self.input[1] if self.norm == "batch" else self.input[0] * self.groups

    @property
    def reduction_length(self) -> int:
        return math.prod(self.input) // max(self.statistics, 1)

    @property
    def parameter_dtype(self) -> str:
        return "float32" if self.norm == "batch" else self.dtype

    @property
    def statistic_dtype(self) -> str:
        return self.dtype if self.norm == "group" else "float32"

    @property
    def recomputes(self) -> bool:
        return not self.is_forward and self.activation is not None and not self.reads_saved

    @property
    def writes_g(self) -> bool:
        """A residual's branch needs g too. With several tensors to read, it is also cheaper than a second reading."""
        return not self.is_forward and (self.adds or self.reads_saved)

    @property
    def data_dtypes(self) -> set[str]:
        """Of the operands that have x's shape."""
        return {operand.dtype for operand in self.operands if operand and len(operand.shape) > 1}

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        Access = Literal["read", "write", "update"]
        channels, statistics = self.input[1], self.statistics
        strides = dense_strides(self.input, names_channels_last(self.layout))

        def data(name: str, dtype: Any, present: bool = True, access: Access = "read") -> Operand | None:
            return Operand(name, self.input, strides, dtype, access) if present else None

        def vector(name: str, size: int, dtype: str, present: bool = True, access: Access = "read") -> Operand | None:
            return Operand(name, (size,), (1,), dtype, access) if present else None

        kept = 2 * channels + (2 if self.training else 3) * statistics, "float32"
        parameter, statistic = (channels, self.parameter_dtype), (statistics, self.statistic_dtype)
        if self.is_forward:
            running: tuple[bool, Access] = self.running_stats, "update" if self.training else "read"
            return (
                data("x", self.source),
                data("other", self.dtype, self.adds),
                *(vector(name, *parameter, *running) for name in ("running_mean", "running_var")),
                vector("weight", *parameter, self.weight),
                vector("bias", *parameter, self.bias),
                data("y", self.result, True, "write"),
                *(vector(name, *statistic, True, "write") for name in ("mean", "inv_std")),
                vector("kept", *kept, True, "write"),
            )
        return (
            data("dy", self.gradient),
            data("other", self.gradient, self.adds),
            data("saved", self.dtype) if self.reads_saved else vector("forward_kept", *kept, self.recomputes),
            data("x", self.source),
            *(vector(name, *statistic) for name in ("mean", "inv_std")),
            vector("weight", *parameter, self.weight),
            data("dx", self.result, True, "write"),
            vector("dweight", *parameter, self.weight_gradient, "write"),
            vector("dbias", *parameter, self.bias, "write"),
            data("g", self.dtype, self.writes_g, "write"),
            vector("kept", *kept, self.result != self.dtype, "write"),
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.operands if operand and operand.access != "write")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        def cast(name: str) -> list[str]:
            return ["cast"] * (fields[name] != fields["dtype"])

        norm, add = [f"{fields['norm']}_norm"], ["add"] * fields["adds"]
        activation = [fields["activation"]] * bool(fields["activation"])
        if fields["direction"] == "forward":
            links = cast("source") + norm + add + activation + cast("result")
        else:
            links = add + cast("gradient") + activation + norm + cast("result")
        words = ["chain", "+".join(links), fields["direction"], *["inference"] * (not fields["training"])]
        words += [f"x={shape_text(fields['input'])}", *[f"groups={fields['groups']}"] * (fields["norm"] == "group")]
        words += ["/".join(dict.fromkeys(fields[name] for name in ("dtype", "source", "gradient", "result")))]
        words += [fields["layout"]] * (fields["norm"] == "batch") + ["reads-saved"] * fields["reads_saved"]
        words += ["compiled"] * fields["compiled"]
        return words + [f"no-{name}" for name in ("weight", "bias") if not fields[name]]

    def checks(self) -> Sequence[Check]:
        return reference.checks(self)

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        return reference.Reference(self, inputs, scalars, rng).expected()
