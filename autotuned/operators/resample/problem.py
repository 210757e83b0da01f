"""Upsampling, an average pool or padding along a tensor's last 1 to 3 axes. Only the PyTorch drop-in poses it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import EPSILON, narrow_dtype_name
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import Shape, dense_strides, layout_name, names_channels_last, shape_text
from autotuned.core.problem import Check, Expected, Fields, Operand, Problem, Scalars, Values, sample_positions
from autotuned.operators.resample import taps

_CAPTIONS = {
    "nearest": "upsample_nearest",
    "linear": "upsample_linear",
    "average": "avg_pool",
    "adaptive": "adaptive_avg_pool",
    "reflect": "reflection_pad",
    "replicate": "replication_pad",
}
_LONGEST_AXIS = 2**16  # its taps are kept on the device
_MOST_CHECKED_TERMS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ResampleProblem(Problem):
    """Plans take (x, y) forward and (dy, dx) backward. Options have a value for each of the `sizes`, or are empty."""

    group: ClassVar[str] = "aten::resample"

    method: str
    input: Shape
    sizes: Shape  # of y's last axes
    scales: tuple[float, ...] = ()  # where positions follow a factor, and not the ratio of the sizes; 0 for none
    align_corners: bool = False
    window: Shape = ()
    stride: Shape = ()
    padding: Shape = ()  # before each axis
    counts_padding: bool = True  # in an average's divisor
    dtype: str = "float32"
    layout: str = "NCHW"
    direction: str = "forward"

    def __post_init__(self) -> None:
        sizes = validate.shape("sizes", self.sizes, range(1, 4))
        x = validate.shape("input (x)", self.input, range(len(sizes) + 1, len(sizes) + 3))
        self._set(
            method=validate.one_of("method", self.method, list(_CAPTIONS)),
            input=x,
            sizes=sizes,
            scales=tuple(validate.real("scales", scale) for scale in self.scales),
            **{name: tuple(getattr(self, name)) for name in ("window", "stride", "padding")},
            dtype=narrow_dtype_name(self.dtype),
            layout=layout_name(len(x), names_channels_last(self.layout) and len(x) == len(sizes) + 2),
            direction=validate.one_of("direction", self.direction, ("forward", "backward")),
        )
        if not all(1 <= size <= _LONGEST_AXIS for size in (*sizes, *x[-len(sizes) :])):
            raise ArgumentError(f"its axes must have 1 to {_LONGEST_AXIS} elements")

    @property
    def channels_last(self) -> bool:
        return names_channels_last(self.layout)

    @property
    def output(self) -> Shape:
        return (*self.input[: -len(self.sizes)], *self.sizes)

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        """Of what a plan reads, and of what it writes."""
        return (self.input, self.output) if self.direction == "forward" else (self.output, self.input)

    @cached_property
    def terms(self) -> list[taps.Terms]:
        """For each axis, in the problem's direction."""
        forward = map(self._forward_terms, range(len(self.sizes)))
        return [each if self.direction == "forward" else each.transposed() for each in forward]

    def _forward_terms(self, axis: int) -> taps.Terms:
        sizes, scale = (self.input[axis - len(self.sizes)], self.sizes[axis]), self.scales[axis] if self.scales else 0.0
        match self.method:
            case "nearest":
                return (taps.nearest if self.direction == "forward" else taps.nearest_for_gradient)(*sizes, scale)
            case "linear":
                return taps.linear(*sizes, scale, self.align_corners)
            case "average":
                return taps.average(
                    *sizes, self.window[axis], self.stride[axis], self.padding[axis], self.counts_padding
                )
            case "adaptive":
                return taps.adaptive(*sizes)
        return taps.padded(*sizes, self.padding[axis], self.method == "reflect")

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        (read, written), names = self.shapes, ("x", "y") if self.direction == "forward" else ("dy", "dx")
        return (
            Operand(names[0], read, dense_strides(read, self.channels_last), self.dtype),
            Operand(names[1], written, dense_strides(written, self.channels_last), self.dtype, "write"),
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("x",) if self.direction == "forward" else ("dy",)

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        options = [
            f"{name}={shape_text(fields[name])}"
            for name in ("scales", "window", "stride", "padding")
            if any(fields[name])
        ]
        flags = ["align_corners"] * fields["align_corners"] + ["padding-uncounted"] * (not fields["counts_padding"])
        words = [_CAPTIONS[fields["method"]], fields["direction"], f"x={shape_text(fields['input'])}"]
        return [*words, f"to={shape_text(fields['sizes'])}", *options, fields["dtype"], fields["layout"], *flags]

    def checks(self) -> Sequence[Check]:
        return [Check({0: (0.0, 1.0)})]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        rank, shape = len(self.sizes), self.shapes[1]
        count = min(200, max(2, _MOST_CHECKED_TERMS // math.prod(each.most() for each in self.terms)))
        at, weights = sample_positions(shape, rng, count), np.array(1.0)
        indices = [index.reshape(-1, *[1] * rank) for index in at[:-rank]]
        for axis, terms in enumerate(self.terms):
            table, spread = (
                terms.taps(shape[axis - rank]),
                (-1, *(terms.most() if other == axis else 1 for other in range(rank))),
            )
            indices.append(np.maximum(table.indices.T[at[axis - rank]], 0).reshape(spread))
            weights = weights * table.weights.T[at[axis - rank]].reshape(spread)
        products = (inputs[0](*indices) * weights).reshape(len(at[0]), -1)
        sums = products.sum(1)
        yield Expected(
            1, at, sums, EPSILON[self.dtype] * (abs(sums) + 1e-4) + 32 * EPSILON["float32"] * abs(products).sum(1)
        )
