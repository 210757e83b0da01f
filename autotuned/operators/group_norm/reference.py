"""Float64 results of group norm for a few whole groups and channels."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array
from autotuned.core.problem import Check, Expected, Scalars, Values, sample_positions
from autotuned.operators.batch_norm.reference import LARGE_MEAN

if TYPE_CHECKING:
    from autotuned.operators.group_norm.problem import GroupNormProblem

_SUMMING = 64 * EPSILON["float32"]  # of the size of a sum's terms
_LONG = 100_000


def checks(norm: "GroupNormProblem") -> list[Check]:
    def around(mean: float) -> Check:
        # The parameters' gradients sum a whole channel, and must stay inside float16.
        dy = (norm.input[0] * norm.plane) ** -0.25
        ranges = {"x": (mean, 2.0), "dy": (0.1 * dy, dy), "weight": (1.0, 0.5), "bias": (0.0, 1.0)}
        ranges |= {"mean": (mean, 0.25), "inv_std": (1.0, 0.25)}
        read = {slot: one.name for slot, one in enumerate(norm.operands) if one and one.access == "read"}
        return Check({slot: ranges[name] for slot, name in read.items()}, (0.01,))

    return [around(LARGE_MEAN[norm.dtype])] * (norm.direction == "forward") + [around(0.5)]


def expected(
    norm: "GroupNormProblem", inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator
) -> Iterator[Expected]:
    slots = {operand.name: slot for slot, operand in enumerate(norm.operands) if operand}
    count = 2 if norm.plane * max(norm.group_channels, norm.input[0]) > _LONG else 4

    def read(name: str, *indices: Array | int, absent: float = 0.0) -> Array:
        return inputs[slots[name]](*indices) if name in slots else np.array(absent)

    def result(name: str, at: tuple[Array | int, ...], values: Array, terms: Array | float) -> Expected:
        tolerance = EPSILON[norm.dtype] * (abs(values) + 1e-3) + _SUMMING * terms
        return Expected(slots[name], tuple(map(np.asarray, at)), np.asarray(values), tolerance)

    for sample, group in zip(*sample_positions((norm.input[0], norm.groups), rng, count), strict=True):
        first = group * norm.group_channels
        channel, *plane = np.ix_(np.arange(first, first + norm.group_channels), *map(np.arange, norm.input[2:]))
        x, weight = read("x", sample, channel, *plane), read("weight", channel, absent=1.0)
        picked = sample_positions(x.shape, rng, 50)
        at = sample, first + picked[0], *picked[1:]
        if norm.direction == "forward":
            mean, inv_std = x.mean(), 1 / np.sqrt(x.var() + scalars[0])
            size = (4 + abs(mean)) * max(1, inv_std) ** 2
            yield result("y", at, ((x - mean) * inv_std * weight + read("bias", channel))[picked], size)
            yield result("mean", (sample, group), mean, size)
            yield result("inv_std", (sample, group), inv_std, size)
        else:
            inv_std = read("inv_std", sample, group)
            normalized, scaled = (
                (x - read("mean", sample, group)) * inv_std,
                read("dy", sample, channel, *plane) * weight,
            )
            dx = (scaled - scaled.mean() - normalized * (scaled * normalized).mean()) * inv_std
            yield result("dx", at, dx[picked], 8 * abs(scaled).max())

    for channel in sample_positions(norm.input[1:2], rng, count)[0] if norm.direction == "backward" else ():
        samples, *plane = np.ix_(*map(np.arange, (norm.input[0], *norm.input[2:])))
        dy, where = read("dy", samples, channel, *plane), (samples, channel // norm.group_channels)
        products = dy * (read("x", samples, channel, *plane) - read("mean", *where)) * read("inv_std", *where)
        yield result("dweight", (channel,), products.sum(), abs(products).sum())
        yield result("dbias", (channel,), dy.sum(), abs(dy).sum())
