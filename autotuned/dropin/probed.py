"""Translations that take their results' shapes, strides and dtypes from a run of PyTorch's kernel."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from autotuned.base.layout import same_memory
from autotuned.core.problem import Problem
from autotuned.core.strided import Strided
from autotuned.dropin.translation import Declined, Given, Output, Part, Translation


def strided(tensor: Tensor) -> Strided:
    return Strided.checked(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def like(
    wanted: Mapping[str, Tensor | None], problem: Problem, inputs: Mapping[str, Given], scalars: Sequence[Given] = ()
) -> Translation:
    """`wanted` are PyTorch's results in their order, each by the name of the operand that is to take its place."""
    operands = {operand.name: operand for operand in problem.operands if operand}
    results = {name: strided(tensor) for name, tensor in wanted.items() if tensor is not None}
    for name, (shape, strides, dtype) in results.items():
        ours = operands.get(name)
        if not (ours and (ours.shape, ours.dtype) == (shape, dtype) and same_memory(shape, strides, ours.strides)):
            raise Declined(f"PyTorch gives {name} another shape, dtype or layout than our kernel does")
    part = Part(problem, inputs, scalars, {name: result.strides for name, result in results.items()})
    return Translation([part], [Output(name) if name in results else None for name in wanted])
