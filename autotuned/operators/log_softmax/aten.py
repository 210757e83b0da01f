"""aten::_log_softmax and its backward, which `cross_entropy` calls."""

import functools
from typing import Any

from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Translation
from autotuned.operators.log_softmax.problem import LogSoftmaxProblem

_NAMES = {"forward": "_log_softmax", "backward": "_log_softmax_backward_data"}


def kernels(platform: Platform) -> list[AtenKernel]:
    light = Light(least_bytes=8 << 20)
    return [
        AtenKernel(name, functools.partial(_translate, way), light=light, probes=True) for way, name in _NAMES.items()
    ]


def _translate(direction: str, settings: Settings, wanted: Tensor, *arguments: Any) -> Translation:
    *tensors, axis, _ = arguments
    if axis % wanted.ndim != wanted.ndim - 1 or any(tensor.dtype != wanted.dtype for tensor in tensors):
        raise Declined("it is not along the last axis, or changes the dtype")
    problem = LogSoftmaxProblem(input=tuple(wanted.shape), dtype=strided(wanted).dtype, direction=direction)
    inputs = {name: Given(at) for at, name in enumerate(problem.arguments)}
    return like({"y" if direction == "forward" else "dx": wanted}, problem, inputs)


def stock_call(problem: LogSoftmaxProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    last = False if problem.direction == "forward" else tensors["dx"].dtype
    return _NAMES[problem.direction], *map(tensors.get, problem.arguments), -1, last
