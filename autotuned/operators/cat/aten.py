"""aten::cat."""

from typing import Any

from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Given, Light, Translation
from autotuned.operators.cat.problem import CatProblem


def kernels(platform: Platform) -> list[AtenKernel]:
    return [AtenKernel("cat", _cat, light=Light(least_bytes=4 << 20), probes=True)]


def _cat(settings: Settings, wanted: Tensor, tensors: list[Tensor], axis: int) -> Translation:
    _, strides, dtype = strided(wanted)
    problem = CatProblem(inputs=tuple(map(strided, tensors)), axis=axis % wanted.ndim, strides=strides, dtype=dtype)
    return like({"out": wanted}, problem, {name: Given(at) for at, name in enumerate(problem.arguments)})


def stock_call(problem: CatProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    return "cat", [tensors[name] for name in problem.arguments], problem.axis
