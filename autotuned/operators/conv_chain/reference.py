"""Float64 results: the convolution's own reference, on filters that are folded here."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from autotuned.base.dtypes import EPSILON, Array, decode, encode
from autotuned.core.epilogue import BIAS, FIRST, SECOND, SIDE_INPUT
from autotuned.core.problem import Check, Expected, Scalars, Values

if TYPE_CHECKING:
    from autotuned.operators.conv_chain.problem import ConvChainProblem

_EPS = 0.01


def _slots(problem: "ConvChainProblem") -> dict[str, int]:
    return {operand.name: slot for slot, operand in enumerate(problem.operands) if operand}


def checks(problem: "ConvChainProblem") -> list[Check]:
    def widened(check: Check) -> Check:
        inputs = {"x": check.inputs[FIRST], "filters": check.inputs[SECOND]}
        inputs |= {"running_var": (1.0, 0.25), "weight": (1.0, 0.25)}
        by_slot = {_slots(problem)[name]: inputs.get(name, (0.0, 0.5)) for name in problem.arguments}
        return dataclasses.replace(check, inputs=by_slot, scalars=(*check.scalars, _EPS))

    return list(map(widened, problem.folded.checks()))


def expected(
    problem: "ConvChainProblem", inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator
) -> Iterator[Expected]:
    slots, channels = _slots(problem), np.arange(problem.filters[0])

    def vector(name: str, absent: float = 0.0) -> Array:
        return inputs[slots[name]](channels) if name in slots else np.full(channels.shape, absent)

    def rounded(values: Array) -> Array:
        return decode(encode(np.asarray(values), problem.dtype), problem.dtype).astype(np.float64)

    weight, bias, mean, variance = vector("weight", 1), vector("bias"), vector("running_mean"), vector("running_var")
    inv_std = 1 / np.sqrt(variance + scalars[3])
    scale, shift = weight * inv_std, (vector("filter_bias") - mean) * weight * inv_std + bias
    folded: dict[int, Values] = {
        FIRST: inputs[slots["x"]],
        SECOND: lambda *at: rounded(inputs[slots["filters"]](*at) * scale[at[0]]),
        BIAS: lambda *at: rounded(shift[at[0]]),
        SIDE_INPUT: lambda *at: inputs[slots["other"]](*at),
    }
    for result in problem.folded.expected(folded, scalars[:3], rng):
        yield dataclasses.replace(result, slot=slots["y"])
    small = {"mean": mean, "inv_std": inv_std, "kept": np.concatenate([weight, bias, mean, inv_std, variance])}
    for name, values in small.items():
        yield Expected(slots[name], (np.arange(len(values)),), values, 4 * EPSILON["float32"] * abs(values))
