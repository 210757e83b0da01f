"""aten::copy_, which casts and `contiguous` come to, and arithmetic on two tensors."""

import functools
from typing import Any

from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Given, Light, Part, Translation
from autotuned.operators.elementwise.problem import ElementwiseProblem

# PyTorch vectorises the calls on uniform tensors, and the smaller ones are over in the time of a launch.
_LIGHT = Light(least_bytes=4 << 20, skips_uniform=True)


def kernels(platform: Platform) -> list[AtenKernel]:
    kernel = functools.partial(AtenKernel, light=_LIGHT)
    return [
        kernel("copy_", _copy),
        *(
            kernel(f"{name}.Tensor", functools.partial(_new, name), probes=True)
            for name in ("add", "sub", "mul", "div")
        ),
        *(kernel(f"{name}_.Tensor", functools.partial(_in_place, name)) for name in ("add", "mul")),
    ]


def _problem(operation: str, result: Tensor, *inputs: Tensor, in_place: bool = False) -> ElementwiseProblem:
    shape, strides, dtype = strided(result)
    return ElementwiseProblem(
        operation=operation,
        shape=shape,
        strides=strides,
        dtype=dtype,
        inputs=tuple(map(strided, inputs)),
        in_place=in_place,
    )


def _copy(settings: Settings, out: Tensor, a: Tensor, non_blocking: bool) -> Translation:
    return Translation([Part(_problem("copy", out, a), {"a": Given(1), "out": Given(0)})], [Given(0)])


def _new(operation: str, settings: Settings, wanted: Tensor, a: Tensor, b: Tensor, alpha: int = 1) -> Translation:
    return like({"out": wanted}, _problem(operation, wanted, a, b), {"a": Given(0), "b": Given(1)})


def _in_place(operation: str, settings: Settings, a: Tensor, b: Tensor, alpha: int = 1) -> Translation:
    return Translation([Part(_problem(operation, a, b, in_place=True), {"a": Given(0), "b": Given(1)})], [Given(0)])


def stock_call(problem: ElementwiseProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    if problem.operation == "copy":
        return "copy_", tensors["out"], tensors["a"]
    return f"{problem.operation}{'_' * problem.in_place}.Tensor", tensors["a"], tensors["b"]
