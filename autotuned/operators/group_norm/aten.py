"""aten::native_group_norm and its backward. The statistics are PyTorch's, so any forward suits any backward."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Translation
from autotuned.operators.group_norm.problem import GroupNormProblem

Vector = Tensor | None
_FORWARD, _BACKWARD = "native_group_norm", "native_group_norm_backward"


def kernels(platform: Platform) -> list[AtenKernel]:
    light = Light(least_bytes=256 << 10)
    return [
        AtenKernel(name, how, light=light, probes=True) for name, how in ((_FORWARD, _forward), (_BACKWARD, _backward))
    ]


def _forward(
    settings: Settings, wanted: Sequence[Tensor], x: Tensor, weight: Vector, bias: Vector, *rest: Any
) -> Translation:
    problem = _problem(x, rest[:4], weight=weight is not None, bias=bias is not None)
    results = dict(zip(("y", "mean", "inv_std"), wanted, strict=True))
    return like(results, problem, {name: Given(at) for at, name in enumerate(problem.arguments)}, [Given(7)])


def _backward(settings: Settings, wanted: Sequence[Vector], dy: Tensor, x: Tensor, *rest: Any) -> Translation:
    if wanted[0] is None:
        raise Declined("it needs no gradient of x")
    problem = _problem(x, rest[3:7], weight=rest[2] is not None, direction="backward")
    results = dict(zip(("dx", "dweight", "dbias"), wanted, strict=True))
    return like(results, problem, {name: Given(at) for at, name in enumerate(problem.arguments)})


def _problem(x: Tensor, sizes: Sequence[int], **fields: Any) -> GroupNormProblem:
    shape, _, dtype = strided(x)
    problem = GroupNormProblem(input=shape, groups=sizes[3], dtype=dtype, **fields)
    if not x.is_contiguous() or tuple(sizes) != _sizes(problem):
        raise Declined("x is not contiguous, or has another shape than the call says")
    return problem


def _sizes(problem: GroupNormProblem) -> tuple[int, ...]:
    return *problem.input[:2], problem.plane, problem.groups


def stock_call(problem: GroupNormProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    given = *map(tensors.get, problem.arguments), *_sizes(problem)
    if problem.direction == "forward":
        return _FORWARD, *given, *scalars
    return _BACKWARD, *given, [True, problem.weight, problem.weight]
