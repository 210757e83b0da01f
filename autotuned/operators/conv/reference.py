"""Float64 results of a convolution at a grid of sampled positions, for checking candidates."""

import functools
import itertools
import math

import numpy as np

from autotuned.base.dtypes import Array, product_tolerance
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND, SIDE_INPUT, activate
from autotuned.core.problem import Check, Expected, Scalars, Values, sample_axis
from autotuned.operators.conv.convolution import Convolution

# Above this many products an element, the weight gradient's samples cost more than the search.
_LONG_REDUCTION = 100_000


def _deviation(conv: Convolution) -> float:
    """Of the sums of products: safely inside float16, and large enough for some to pass relu6's ceiling."""
    return 4.0 if conv.epilogue.activation == "relu6" else 1.0


def check(conv: Convolution) -> Check:
    spread = math.sqrt(3 * _deviation(conv)) * conv.reduction_length**-0.25
    inputs = {FIRST: (0.0, spread), SECOND: (0.0, spread)}
    inputs |= {slot: (0.0, 1.0) for slot in (BIAS, SIDE_INPUT) if conv.operands[slot]}
    return Check(inputs, (3.0 if conv.epilogue.scaled else 1.0, 0.75, 0.25))


def expected(conv: Convolution, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Expected:
    if conv.direction == "backward_weight":
        count = 2 if conv.reduction_length > _LONG_REDUCTION else 4
        axes = [sample_axis(size, count if axis < 2 else 3, rng) for axis, size in enumerate(conv.w)]
        values = _weight_gradient(conv, inputs[FIRST], inputs[SECOND], axes)
    else:
        shape = conv.y if conv.direction == "forward" else conv.x
        counts = (3, 5, *[(16, 5, 3)[conv.rank - 1]] * conv.rank)
        axes = [sample_axis(size, count, rng) for size, count in zip(shape, counts, strict=True)]
        values = _activations(conv, inputs[FIRST], inputs[SECOND], axes)
    indices = np.ix_(*axes)
    scale, side_scale, leaky_slope = scalars
    unit = product_tolerance(conv.dtype, conv.allow_tf32, conv.reduction_length)
    tolerance = unit * (_deviation(conv) + abs(values)) * abs(scale)
    values = scale * values
    if conv.epilogue.side_input:
        values += side_scale * inputs[SIDE_INPUT](*indices)
    if conv.epilogue.bias:
        values += inputs[BIAS](indices[1])
    return Expected(OUT, indices, activate(values, conv.epilogue.activation, leaky_slope), tolerance)


def _activations(conv: Convolution, source: Values, w: Values, axes: list[Array]) -> Array:
    """y from x, or dx from dy, on the grid that `axes` span."""
    batch, channels, *positions = axes
    forward = conv.direction == "forward"
    filters, inner = conv.w[0] // conv.groups, conv.w[1]
    made, summed = (filters, inner) if forward else (inner, filters)

    # For each axis and sampled position, where each tap reads the source, and whether that is inside it.
    reads, inside = [], []
    for axis, sampled in enumerate(positions):
        offsets = np.arange(conv.w[2 + axis]) * conv.dilation[axis] - conv.padding[axis]
        if forward:
            read, rest, size = sampled[:, None] * conv.stride[axis] + offsets, np.array(0), conv.x[2 + axis]
        else:
            (read, rest), size = np.divmod(sampled[:, None] - offsets, conv.stride[axis]), conv.y[2 + axis]
        spread_out = [1] * (2 * conv.rank)
        spread_out[axis], spread_out[conv.rank + axis] = read.shape
        inside.append(((read >= 0) & (read < size) & (rest == 0)).reshape(spread_out))
        reads.append(read.clip(0, size - 1).reshape(spread_out))
    mask = functools.reduce(np.logical_and, inside)
    terms, *taps = np.ix_(*map(np.arange, (summed, *conv.w[2:])))

    @functools.cache
    def windows(group: int) -> Array:
        n, c = (
            index.reshape(*index.shape, *[1] * mask.ndim) for index in np.ix_(batch, group * summed + terms.ravel())
        )
        gathered: Array = np.moveaxis(np.where(mask, source(n, c, *reads), 0), 1, 1 + conv.rank)
        return gathered.reshape(*gathered.shape[: 1 + conv.rank], -1)

    results = []
    for channel in channels:
        group, within = divmod(int(channel), made)
        weights = w(channel, terms, *taps) if forward else w(group * filters + terms, within, *taps)
        results.append(np.einsum("...t,t", windows(group), weights.ravel()))
    return np.stack(results, axis=1)


def _weight_gradient(conv: Convolution, dy: Values, x: Values, axes: list[Array]) -> Array:
    filters, channels, *taps = axes

    def plane(tensor: Values, shape: tuple[int, ...], channel: int) -> Array:
        n, *spatial = np.ix_(*map(np.arange, (shape[0], *shape[2:])))
        return tensor(n, channel, *spatial)

    @functools.lru_cache(maxsize=len(channels))
    def padded_input(channel: int) -> Array:
        margins = zip(conv.padding, (max(after, 0) for after in conv.padding_after), strict=True)
        return np.pad(plane(x, conv.x, channel), [(0, 0), *margins])

    result = np.empty([len(axis) for axis in axes])
    subscripts = list(range(conv.rank + 1))
    for i, k in enumerate(filters):
        gradient = plane(dy, conv.y, k)
        for j, c in enumerate(channels):
            padded = padded_input(k // (conv.w[0] // conv.groups) * conv.w[1] + c)
            for at, tap in zip(np.ndindex(result.shape[2:]), itertools.product(*taps), strict=True):
                window = [
                    slice(r * dilation, r * dilation + (size - 1) * stride + 1, stride)
                    for r, dilation, stride, size in zip(tap, conv.dilation, conv.stride, conv.y[2:], strict=True)
                ]
                result[i, j, *at] = np.einsum(gradient, subscripts, padded[:, *window], subscripts, [])
    return result
