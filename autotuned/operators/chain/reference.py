"""Float64 results of a chain for all the elements of a few statistics and channels."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array, decode, encode
from autotuned.core.problem import Check, Expected, Scalars, Values, sample_axis, sample_positions
from autotuned.operators.batch_norm.reference import LARGE_MEAN
from autotuned.operators.chain.activations import value_and_slope

if TYPE_CHECKING:
    from autotuned.operators.chain.problem import ChainProblem

_LONG = 100_000
_DOUBT = 8 * EPSILON["float32"]  # of a few steps of float32 arithmetic, for each unit of their terms' size
_Indices = tuple[Array, ...]


def checks(chain: "ChainProblem") -> list[Check]:
    def around(mean: float) -> Check:
        # The parameters' gradients sum a whole channel, and must stay inside float16.
        dy = (math.prod(chain.input) / chain.input[1]) ** -0.25
        ranges = {"x": (mean, 2.0), "dy": (dy / 8, dy), "other": (0.0, 1.0 if chain.is_forward else dy)}
        ranges |= {"running_mean": (mean, 0.5), "mean": (mean, 0.5), "bias": (0.0, 1.0), "saved": (1.0, 6.0)}
        read = {slot: one.name for slot, one in enumerate(chain.operands) if one and one.access != "write"}
        return Check({slot: ranges.get(name, (1.0, 0.5)) for slot, name in read.items()}, (0.25, 0.01, 0.125))

    return [around(min(LARGE_MEAN[dtype] for dtype in (chain.dtype, *chain.data_dtypes)))] * chain.is_forward + [
        around(0.5)
    ]


class Reference:
    def __init__(self, chain: "ChainProblem", inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator):
        self._chain, self._inputs, self._rng = chain, inputs, rng
        self._momentum, self._eps, self._leak = scalars
        self._operands = {operand.name: (slot, operand) for slot, operand in enumerate(chain.operands) if operand}
        self._channels = chain.input[1]
        self._summing = EPSILON["float32"] * (16 + math.sqrt(chain.reduction_length) / 8)

    def expected(self) -> Iterator[Expected]:
        chain = self._chain
        count = 2 if math.prod(chain.input) // min(self._channels, chain.statistics) > _LONG else 4
        for statistic in sample_axis(chain.statistics, count, self._rng).tolist():
            yield from (self._forward if chain.is_forward else self._backward)(statistic)
        for channel in sample_axis(self._channels, count, self._rng).tolist():
            yield from self._result("kept", channel, self._read("weight", channel, absent=1.0), 0.0)
            if chain.is_forward:
                yield from self._result("kept", self._channels + channel, self._read("bias", channel), 0.0)
            elif chain.norm != "batch":
                at = self._elements(np.arange(chain.input[0]), np.array([channel]))
                yield from self._parameter_gradients(channel, *self._gradient(at), self._normalized(at))

    def _forward(self, statistic: int) -> Iterator[Expected]:
        chain, at = self._chain, self._elements_of(statistic)
        x = self._source(at)
        running = self._read("running_mean", statistic), self._read("running_var", statistic)
        mean, variance = (x.mean(), x.var()) if chain.training else running
        inv_std, slack = 1 / np.sqrt(variance + self._eps), self._summing * (4 + abs(mean))
        slack *= max(1, inv_std) ** 2
        yield from self._statistics(statistic, mean, inv_std, slack)
        if not chain.training:
            yield from self._result("kept", 2 * (self._channels + chain.statistics) + statistic, variance, 0.0)
        elif chain.running_stats:
            now = mean, variance * x.size / (x.size - 1)
            for name, old, new in zip(("running_mean", "running_var"), running, now, strict=True):
                yield from self._result(name, statistic, old + self._momentum * (new - old), slack)
        at = self._sample(at)[1]
        z = (self._source(at) - mean) * inv_std * self._read("weight", at[1], absent=1.0) + self._read("bias", at[1])
        total = z + self._read("other", *at)
        y = value_and_slope(chain.activation, total, self._leak)[0]
        yield from self._result("y", at, y, 4 * slack + EPSILON[chain.dtype] * (abs(z) + abs(total) + abs(y)))

    def _backward(self, statistic: int) -> Iterator[Expected]:
        at = self._elements_of(statistic)
        (g, doubt), normalized, inv_std = self._gradient(at), self._normalized(at), self._read("inv_std", statistic)
        weight, (picked, there) = self._read("weight", at[1], absent=1.0), self._sample(at)
        scaled, slack = g * weight, (doubt + self._summing * abs(g)) * weight
        dx = (scaled[picked] - scaled.mean() - normalized[picked] * (scaled * normalized).mean()) * inv_std
        slack = slack[picked] + slack.mean() + abs(normalized[picked]) * (slack * abs(normalized)).mean()
        yield from self._result("dx", there, dx, slack * inv_std + EPSILON[self._chain.dtype] * abs(dx))
        yield from self._result("g", there, g[picked], doubt[picked])
        yield from self._statistics(statistic, self._read("mean", statistic), inv_std, 0.0)
        if self._chain.norm == "batch":
            yield from self._parameter_gradients(statistic, g, doubt, normalized)

    def _parameter_gradients(self, channel: int, g: Array, doubt: Array, normalized: Array) -> Iterator[Expected]:
        slack = doubt + EPSILON["float32"] * (16 + math.sqrt(g.size) / 8) * abs(g)
        yield from self._result("dweight", channel, (g * normalized).sum(), (slack * abs(normalized)).sum())
        yield from self._result("dbias", channel, g.sum(), slack.sum())

    def _gradient(self, at: _Indices) -> tuple[Array, Array]:
        """g, and how far from it float32 may end up, where a value is near a kink or a boundary of its rounding."""
        chain = self._chain
        dy = self._rounded(_rounded(self._read("dy", *at) + self._read("other", *at), str(chain.gradient)))
        if not chain.activation:
            return dy, np.zeros(dy.shape)
        if chain.reads_saved:
            ends = [self._read("saved", *at)] * 2
        else:
            statistic = 2 * self._channels + self._statistic_of(at)
            places = at[1], self._channels + at[1], statistic, statistic + chain.statistics
            weight, bias, mean, inv_std = (self._read("forward_kept", place) for place in places)
            scaled = (self._source(at) - mean) * inv_std * weight
            ends = [self._rounded(scaled + bias + side * (abs(scaled) + abs(bias))) for side in (-_DOUBT, _DOUBT)]
        first, second = (dy * value_and_slope(chain.activation, z, self._leak)[1] for z in ends)
        margin = 2 * _DOUBT * abs(dy)
        least = self._rounded(np.minimum(first, second) - margin)
        most = self._rounded(np.maximum(first, second) + margin)
        return (least + most) / 2, (most - least) / 2

    def _normalized(self, at: _Indices) -> Array:
        statistic = self._statistic_of(at)
        return np.asarray((self._source(at) - self._read("mean", statistic)) * self._read("inv_std", statistic))

    def _statistics(self, statistic: int, mean: Array, inv_std: Array, slack: Array | float) -> Iterator[Expected]:
        for number, (name, value) in enumerate((("mean", mean), ("inv_std", inv_std))):
            place = 2 * self._channels + number * self._chain.statistics + statistic
            yield from self._result("kept", place, value, slack)
            yield from self._result(name, statistic, value, slack)

    def _elements_of(self, statistic: int) -> _Indices:
        chain = self._chain
        if chain.norm == "batch":
            return self._elements(np.arange(chain.input[0]), np.array([statistic]))
        (sample, group), width = divmod(statistic, chain.groups), self._channels // chain.groups
        return self._elements(np.array([sample]), group * width + np.arange(width))

    def _elements(self, samples: Array, channels: Array) -> _Indices:
        return np.ix_(samples, channels, *map(np.arange, self._chain.input[2:]))

    def _statistic_of(self, at: _Indices) -> Array:
        groups = self._chain.groups
        return at[1] if self._chain.norm == "batch" else at[0] * groups + at[1] // (self._channels // groups)

    def _sample(self, at: _Indices) -> tuple[_Indices, _Indices]:
        """Some of these elements: their positions among them, and in the whole tensor."""
        picked = sample_positions(tuple(index.size for index in at), self._rng, 100)
        return picked, tuple(index.ravel()[chosen] for index, chosen in zip(at, picked, strict=True))

    def _source(self, at: _Indices) -> Array:
        x = self._read("x", *at)
        return x if self._chain.source == self._chain.dtype else self._rounded(x)

    def _rounded(self, values: Array) -> Array:
        return _rounded(values, self._chain.dtype)

    def _read(self, name: str, *indices: Array | int, absent: float = 0.0) -> Array:
        return self._inputs[self._operands[name][0]](*indices) if name in self._operands else np.array(absent)

    def _result(self, name: str, at: _Indices | int, values: Array, slack: Array | float) -> Iterator[Expected]:
        """Nothing for an operand that this chain lacks, or only reads."""
        slot, operand = self._operands.get(name, (0, None))
        if operand and operand.access != "read":
            rounding = EPSILON[operand.dtype] * abs(values) + 2.0**-23 * ("float16" in self._chain.data_dtypes)
            indices = (np.array(at),) if isinstance(at, int) else at
            yield Expected(slot, indices, np.asarray(values), rounding + slack)


def _rounded(values: Array, dtype: str) -> Array:
    return decode(encode(values, dtype), dtype).astype(np.float64)
