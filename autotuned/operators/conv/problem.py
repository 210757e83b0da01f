"""A convolution as users pose it, and its shape rules."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, layout_name, names_channels_last, shape_text
from autotuned.core.epilogue import ACTIVATIONS, FIRST, Epilogue
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values
from autotuned.operators.conv import reference
from autotuned.operators.conv.convolution import DIRECTIONS, Convolution

# Stands in a key for every scale but 1, which needs no epilogue.
_ANY_SCALE = 0.5


@dataclass(frozen=True, kw_only=True)
class ConvProblem(Problem):
    """One direction of a convolution in 1, 2 or 3 dimensions. The fields mean what `at.conv`'s arguments do.

    `input` and `weight` are the shapes of the forward pass's x and w, whatever the direction.
    """

    group: ClassVar[str] = "conv"

    input: Shape
    weight: Shape
    stride: int | Shape = 1
    padding: int | Shape | str = 0
    dilation: int | Shape = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int | Shape = 0
    dtype: str = "float32"
    layout: str = "NCHW"
    direction: str = "forward"
    allow_tf32: bool = True
    bias: bool = False
    activation: str | None = None
    leaky_slope: float = 0.01
    scale: float = 1.0
    side_input: bool = False
    side_scale: float = 1.0

    def __post_init__(self) -> None:
        x = validate.shape("input (x)", self.input, range(3, 6))
        w = validate.shape("weight (w)", self.weight, range(3, 6))
        if len(w) != len(x):
            raise ArgumentError(f"weight (w) has shape {w} and input (x) {x}; give both as many dimensions")
        rank, dtype = len(x) - 2, dtype_name("dtype", self.dtype)
        self._set(
            input=x,
            weight=w,
            stride=validate.per_axis("stride", self.stride, rank, 1),
            dilation=validate.per_axis("dilation", self.dilation, rank, 1),
            groups=validate.integer("groups", self.groups, 1),
            transposed=validate.boolean("transposed", self.transposed),
            output_padding=validate.per_axis("output_padding", self.output_padding, rank, 0),
            dtype=dtype,
            layout=layout_name(len(x), names_channels_last(self.layout)),
            direction=validate.one_of("direction", self.direction, DIRECTIONS),
            allow_tf32=validate.boolean("allow_tf32", self.allow_tf32) or dtype != "float32",
            bias=validate.boolean("bias", self.bias),
            activation=validate.one_of("activation", self.activation, (None, *ACTIVATIONS)),
            leaky_slope=validate.real("leaky_slope", self.leaky_slope),
            scale=validate.real("scale", self.scale),
            side_input=validate.boolean("side_input", self.side_input),
            side_scale=validate.real("side_scale", self.side_scale),
        )
        self._set(padding=self._plain_padding())
        self._check_channels()
        self._check_extents()
        if self.direction != "forward" and self._epilogue:
            raise ArgumentError(
                f"bias, activation, scale and side_input belong to the forward pass; leave them out of {self.direction}"
            )

    def _axes(self, name: str) -> Shape:
        values: Shape = getattr(self, name)
        return values

    @property
    def _reach(self) -> Shape:
        """How far the filter's last tap lies from its first."""
        return tuple(step * (taps - 1) for step, taps in zip(self._axes("dilation"), self.weight[2:], strict=True))

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue(self.bias, self.activation, self.side_input, self.scale != 1)

    @property
    def _padding_before(self) -> Shape:
        return tuple(reach // 2 for reach in self._reach) if self.padding == "same" else self._axes("padding")

    def _plain_padding(self) -> Shape | str:
        """Integers, unless "same" has to pad one side more than the other."""
        rank = len(self.input) - 2
        if not isinstance(self.padding, str):
            return validate.per_axis("padding", self.padding, rank, 0)
        if validate.one_of("padding", self.padding, ("same", "valid")) == "valid":
            return (0,) * rank
        if self.transposed or set(self._axes("stride")) != {1}:
            raise ArgumentError('padding="same" needs stride 1 and no transposition; give the padding as integers')
        return "same" if any(reach % 2 for reach in self._reach) else self._padding_before

    def _check_channels(self) -> None:
        if 0 in self.weight:
            raise ArgumentError(f"weight (w) has shape {self.weight}; it needs at least one filter, channel and tap")
        if 0 in self.input[1:] and self.input[0]:
            raise ArgumentError(f"input (x) has shape {self.input}; only its batch may be empty")
        if self.weight[0] % self.groups:
            raise ArgumentError(f"groups is {self.groups}; it must divide weight (w)'s first size, {self.weight[0]}")
        channels = self.weight[0] if self.transposed else self.weight[1] * self.groups
        if self.input[1] != channels:
            raise ArgumentError(
                f"input (x) has {self.input[1]} channels, but weight (w) of shape {self.weight} with "
                f"groups={self.groups} needs {channels}; shapes are N, C, spatial whatever the layout"
            )

    def _check_extents(self) -> None:
        extras = zip(self._axes("output_padding"), self._axes("stride"), self._axes("dilation"), strict=True)
        if any(extra >= (max(stride, dilation) if self.transposed else 1) for extra, stride, dilation in extras):
            raise ArgumentError(
                f"output_padding is {self.output_padding}; it needs a transposed convolution, "
                "and must be smaller than the stride or the dilation"
            )
        if min(self.output[2:]) < 1:
            raise ArgumentError(
                f"weight (w) of shape {self.weight} with dilation {self.dilation} leaves no output for input (x) of "
                f"shape {self.input} with padding {self.padding}; change the padding or use a larger input"
            )
        validate.shape("the output", self.output, range(3, 6))

    @cached_property
    def output(self) -> Shape:
        """The shape of the forward pass's result."""
        if self.padding == "same":
            return (self.input[0], self.weight[0], *self.input[2:])
        extra = self._axes("output_padding")
        axes = zip(self.input[2:], self._axes("stride"), self._axes("padding"), self._reach, extra, strict=True)
        if self.transposed:
            spatial = [(size - 1) * stride - 2 * pad + reach + 1 + more for size, stride, pad, reach, more in axes]
            return (self.input[0], self.weight[1] * self.groups, *spatial)
        spatial = [(size + 2 * pad - reach - 1) // stride + 1 for size, stride, pad, reach, _ in axes]
        return (self.input[0], self.weight[0], *spatial)

    @cached_property
    def computation(self) -> Convolution:
        """A transposed convolution is the data gradient of its mirror image, and the reverse."""
        mirrored = {"forward": "backward_data", "backward_data": "forward"}
        return Convolution(
            direction=mirrored.get(self.direction, self.direction) if self.transposed else self.direction,
            x=self.output if self.transposed else self.input,
            w=self.weight,
            y=self.input if self.transposed else self.output,
            stride=self._axes("stride"),
            padding=self._padding_before,
            dilation=self._axes("dilation"),
            groups=self.groups,
            dtype=self.dtype,
            channels_last=names_channels_last(self.layout),
            allow_tf32=self.allow_tf32 and self.dtype == "float32",
            epilogue=self._epilogue,
        )

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        names = {"x": "dy", "dy": "x"} if self.transposed else {}
        return tuple(
            operand and dataclasses.replace(operand, name=names.get(operand.name, operand.name))
            for operand in self.computation.operands
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        if self.direction == "forward":
            return ("x", "w", "bias", "side_input")
        return ("dy", "w") if self.direction == "backward_data" else ("dy", "x")

    @property
    def flops(self) -> int:
        return self.computation.flops

    @property
    def scalars(self) -> Scalars:
        return (self.scale, self.side_scale, self.leaky_slope)

    def stored_fields(self) -> dict[str, Any]:
        stored = super().stored_fields() | {"scale": 1.0 if self.scale == 1 else _ANY_SCALE}
        del stored["side_scale"], stored["leaky_slope"]
        return stored

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        words = ["conv_transpose" if fields["transposed"] else "conv", fields["direction"]]
        words += [f"x={shape_text(fields['input'])}", f"w={shape_text(fields['weight'])}"]
        for name, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0)):
            if (values := fields[name]) == "same":
                words.append("padding=same")
            elif set(values) != {default}:
                words.append(f"{name}={values[0] if len(set(values)) == 1 else shape_text(values)}")
        optional = {
            f"groups={fields['groups']}": fields["groups"] > 1,
            "no-tf32": not fields["allow_tf32"],
            "+scale": fields["scale"] != 1,
            "+side_input": fields["side_input"],
            "+bias": fields["bias"],
            f"+{fields['activation']}": fields["activation"] is not None,
        }
        return [*words, fields["dtype"], fields["layout"], *(word for word, shown in optional.items() if shown)]

    def checks(self) -> Sequence[Check]:
        check = reference.check(self.computation)
        return [check.with_nan(FIRST), check] if self.activation else [check]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        yield reference.expected(self.computation, inputs, scalars, rng)
