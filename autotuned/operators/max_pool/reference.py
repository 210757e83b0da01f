"""Max pooling in float64 at sampled positions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array
from autotuned.core.problem import Check, Expected, Values, sample_axis

if TYPE_CHECKING:
    from autotuned.operators.max_pool.problem import MaxPoolProblem

_SAMPLES = {2: (3, 9, 12, 12), 3: (2, 4, 5, 5, 5)}  # by rank, along each axis


def checks(pool: "MaxPoolProblem") -> Sequence[Check]:
    if pool.direction == "forward":
        check = Check({0: (-1.0, 1.0)})  # negative, so that padding which is taken for zeros wins
        return [check.with_nan(0), check]
    rng, image = np.random.default_rng(0), (*pool.output[2:], pool.image_channels)
    *outputs, _ = np.indices(image, sparse=True)
    taps = (rng.integers(window, size=image, dtype=np.int8) for window in pool.window)
    return [Check({0: (0.0, 1.0), 1: _index(pool, _position(pool, outputs, tuple(taps))).ravel()})]


def expected(pool: "MaxPoolProblem", inputs: dict[int, Values], rng: np.random.Generator) -> Iterator[Expected]:
    forward = pool.direction == "forward"
    sizes = pool.output if forward else pool.input
    at = np.ix_(*(sample_axis(size, count, rng) for size, count in zip(sizes, _SAMPLES[pool.rank], strict=True)))
    return (_forward if forward else _backward)(pool, inputs, at)


def _position(pool: "MaxPoolProblem", output: Sequence[Array], tap: Sequence[Array | int]) -> list[Array]:
    """A tap in the padding moves to x's edge, which is in the same window."""
    axes = zip(output, tap, pool.stride, pool.padding, pool.input[2:], strict=True)
    return [np.clip(index * stride + offset - padding, 0, size - 1) for index, offset, stride, padding, size in axes]


def _index(pool: "MaxPoolProblem", position: Sequence[Array]) -> Array:
    return np.asarray(np.ravel_multi_index(tuple(position), pool.input[2:]))


def _forward(pool: "MaxPoolProblem", inputs: dict[int, Values], at: tuple[Array, ...]) -> Iterator[Expected]:
    best, index = np.array(-np.inf), np.array(0)
    for tap in itertools.product(*map(range, pool.window)):
        position = _position(pool, at[2:], tap)
        value = inputs[0](*at[:2], *position)
        best, index = np.maximum(value, best), np.where(value > best, _index(pool, position), index)
    yield Expected(1, at, best, 0.0)
    yield Expected(2, at, index, 0.0)


def _backward(pool: "MaxPoolProblem", inputs: dict[int, Values], at: tuple[Array, ...]) -> Iterator[Expected]:
    total = magnitude = np.array(0.0)
    for tap in itertools.product(*map(range, pool.window)):
        chosen, output = np.array(True), list(at[:2])
        for index, offset, stride, padding, size in zip(
            at[2:], tap, pool.stride, pool.padding, pool.output[2:], strict=True
        ):
            window, between = np.divmod(index + padding - offset, stride)
            chosen = chosen & (between == 0) & (window >= 0) & (window < size)
            output.append(np.clip(window, 0, size - 1))
        term = inputs[0](*output) * (chosen & (inputs[1](*output) == _index(pool, at[2:])))
        total, magnitude = total + term, magnitude + abs(term)
    yield Expected(2, at, total, 4 * EPSILON[pool.dtype] * magnitude)
