"""Layer norm of a matrix in float64, for a few whole rows and columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array, accumulator
from autotuned.core.problem import Check, Expected, Scalars, Values, sample_axis

if TYPE_CHECKING:
    from autotuned.operators.layer_norm.problem import LayerNormProblem

_ROWS, _COLUMNS, _SUMMED_COLUMNS = 8, 16, 3

_Read = Callable[..., Array]
# Each result's name, its positions, its values, and the size of the terms that were added to make it.
_Results = Iterator[tuple[str, tuple[Array, ...], Array, Array | float]]


def checks(norm: "LayerNormProblem") -> Sequence[Check]:
    small = min(1.0, 8192 / norm.rows)  # so that a column's sum fits float16
    ranges = {"x": (4.0, 2.0), "dy": (small / 4, small), "mean": (3.5, 0.5), "bias": (0.0, 1.0)}
    read = {slot: operand.name for slot, operand in enumerate(norm.operands) if operand and operand.access == "read"}
    return [Check({slot: ranges.get(name, (1.0, 0.5)) for slot, name in read.items()}, (0.25,))]


def expected(
    norm: "LayerNormProblem", inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator
) -> Iterator[Expected]:
    operands = {operand.name: (slot, operand) for slot, operand in enumerate(norm.operands) if operand}

    def read(name: str, *indices: Array | int) -> Array:
        return inputs[operands[name][0]](*indices) if name in operands else np.array(float(name == "weight"))

    rows, columns = sample_axis(norm.rows, _ROWS, rng)[:, None], sample_axis(norm.width, _COLUMNS, rng)
    if norm.direction == "forward":
        results = _forward(norm, read, rows, columns, *scalars)
    else:
        results = _backward(norm, read, rows, columns, sample_axis(norm.width, _SUMMED_COLUMNS, rng))
    summing = EPSILON[accumulator(norm.dtype)] * (16 + math.sqrt(norm.rows + norm.width) / 8)
    for name, at, values, magnitude in (result for result in results if result[0] in operands):
        slot, operand = operands[name]
        subnormal = 2.0**-24 * (operand.dtype == "float16")
        yield Expected(slot, at, values, EPSILON[operand.dtype] * abs(values) + subnormal + summing * magnitude)


def _forward(norm: "LayerNormProblem", read: _Read, rows: Array, columns: Array, eps: float) -> _Results:
    x = read("x", rows, np.arange(norm.width))
    mean = x.mean(1, keepdims=True) * norm.centred
    inv_std = 1 / np.sqrt(((x - mean) ** 2).mean(1, keepdims=True) + eps)
    y = (x[:, columns] - mean) * inv_std * read("weight", columns) + read("bias", columns)
    size = abs(x).max() * np.maximum(inv_std, 1)
    yield "y", (rows, columns), y, 2 * size
    yield "mean", (rows, np.array(0)), mean, size
    yield "inv_std", (rows, np.array(0)), inv_std, size


def _backward(norm: "LayerNormProblem", read: _Read, rows: Array, columns: Array, summed: Array) -> _Results:
    def normalized(rows: Array, columns: Array) -> Array:
        return np.asarray((read("x", rows, columns) - read("mean", rows, 0)) * read("inv_std", rows, 0))

    every = np.arange(norm.width)
    scaled, x = read("dy", rows, every) * read("weight", every), normalized(rows, every)
    dx = scaled - scaled.mean(1, keepdims=True) * norm.centred - x * (scaled * x).mean(1, keepdims=True)
    yield "dx", (rows, columns), dx[:, columns] * read("inv_std", rows, 0), abs(scaled).max() * (2 + (x * x).max())
    if norm.parameter_gradients:
        every = np.arange(norm.rows)
        dy = read("dy", every, summed[:, None])
        for name, terms in (("dweight", dy * normalized(every, summed[:, None])), ("dbias", dy)):
            yield name, (summed,), terms.sum(1), abs(terms).sum(1)
