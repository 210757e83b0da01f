"""Float64 results of batch norm for a few whole channels, for checking candidates."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array, accumulator
from autotuned.core.problem import Check, Expected, Scalars, Values, sample_axis

if TYPE_CHECKING:
    from autotuned.operators.batch_norm.problem import BatchNormProblem

# Far enough out that E[x²] - E[x]² fails, near enough that the dtype still resolves a spread of 1.
LARGE_MEAN = {"bfloat16": 64.0, "float16": 256.0, "float32": 1000.0, "float64": 1e7}
LARGE_MEAN_CHECK = "a large mean"
_LONG_REDUCTION = 100_000

# Each result by name, with the size of the terms that were added to make it.
_Results = dict[str, tuple[Array | float, Array | float]]


def checks(problem: "BatchNormProblem") -> list[Check]:
    def around(mean: float, name: str = "") -> Check:
        ranges = {
            "x": (mean, 2.0),
            "dy": (0.25, 1.0),
            "weight": (1.0, 0.5),
            "bias": (0.0, 1.0),
            "running_mean": (mean, 0.5),
            "running_var": (1.0, 0.5),
            "mean": (mean, 0.5),
            "inv_std": (1.0, 0.25),
        }
        read = {slot: operand for slot, operand in enumerate(problem.operands) if operand and operand.access != "write"}
        return Check({slot: ranges[operand.name] for slot, operand in read.items()}, (0.25, 0.01), name=name)

    return [around(LARGE_MEAN[problem.dtype], LARGE_MEAN_CHECK), around(0.5)]


def expected(
    problem: "BatchNormProblem", inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator
) -> Iterator[Expected]:
    slots = {operand.name: slot for slot, operand in enumerate(problem.operands) if operand}
    others = (problem.input[0], *problem.input[2:])
    n, *spatial = np.ix_(*map(np.arange, others))
    sampled = np.ix_(*(sample_axis(size, 6, rng) for size in others))
    summing = EPSILON[accumulator(problem.dtype)] * (16 + math.sqrt(problem.reduction_length) / 8)

    for channel in sample_axis(problem.input[1], 2 if problem.reduction_length > _LONG_REDUCTION else 5, rng).tolist():

        def read(name: str, absent: float = 0.0, channel: int = channel) -> Array:
            if name not in slots:
                return np.array(absent)
            values = inputs[slots[name]]
            return values(n, channel, *spatial) if name in ("x", "dy") else values(channel)

        compute = _forward if problem.direction == "forward" else _backward
        for name, (values, magnitude) in compute(problem, read, scalars, sampled).items():
            where = (sampled[0], np.array(channel), *sampled[1:]) if name in ("y", "dx") else (np.array(channel),)
            rounding = EPSILON[problem.dtype] * (1 + np.abs(values)) if name in ("y", "dx") else 0
            yield Expected(slots[name], where, np.asarray(values), rounding + summing * magnitude)


def _forward(
    problem: "BatchNormProblem", read: Callable[..., Array], scalars: Scalars, sampled: tuple[Array, ...]
) -> _Results:
    momentum, eps = scalars
    x = read("x")
    mean, variance = (x.mean(), x.var()) if problem.training else (read("running_mean"), read("running_var"))
    inv_std = 1 / np.sqrt(variance + eps)
    size = 4 + abs(mean)
    results: _Results = {
        "y": ((x[sampled] - mean) * inv_std * read("weight", 1.0) + read("bias"), 2 * size * inv_std),
        "mean": (mean, size),
        "inv_std": (inv_std, size * max(inv_std, inv_std**2)),
    }
    if problem.training and problem.running_stats:
        unbiased = variance * x.size / (x.size - 1)
        results["running_mean"] = ((1 - momentum) * read("running_mean") + momentum * mean, size)
        results["running_var"] = ((1 - momentum) * read("running_var") + momentum * unbiased, size)
    return results


def _backward(
    problem: "BatchNormProblem", read: Callable[..., Array], scalars: Scalars, sampled: tuple[Array, ...]
) -> _Results:
    dy, mean, inv_std = read("dy"), read("mean"), read("inv_std")
    normalized = (read("x") - mean) * inv_std
    dbias, dweight = dy.sum(), (dy * normalized).sum()
    dx = dy[sampled]
    if problem.training:
        dx = dx - (dbias + normalized[sampled] * dweight) / dy.size
    size = 4 + abs(mean)
    return {
        "dx": (dx * inv_std * read("weight", 1.0), 4 * size),
        "dweight": (dweight, size * dy.size),
        "dbias": (dbias, 4 * dy.size),
    }
