"""aten::mm, aten::addmm and aten::bmm, which linear layers and `matmul` come to. Inductor calls them with `out=`."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from autotuned.base.dtypes import narrow_dtype_name
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Part, Translation, outputs
from autotuned.operators.matmul.problem import MatmulProblem
from autotuned.runtime.tensors.view import view_of

TF32_SETTING = "matmul"
_LIGHT = Light(least_bytes=1 << 20)
_COMPILED = _LIGHT._replace(skips_varying=True)  # a compiled step does little else on the host, so signing them shows


def kernels(platform: Platform) -> list[AtenKernel]:
    translations: dict[str, Callable[..., Translation]] = {"mm": _mm, "addmm": _addmm, "bmm": _bmm}
    found = [AtenKernel(name, translate, light=_LIGHT) for name, translate in translations.items()]
    found += [AtenKernel(f"{one.name}.out", functools.partial(_into, one.translate), light=_COMPILED) for one in found]
    return found if platform.name == "cuda" else []


def _into(translate: Callable[..., Translation], settings: Settings, *arguments: Any) -> Translation:
    *others, out = arguments
    (part,), written = translate(settings, *others).parts, Given(len(others))
    if not out.is_contiguous():
        raise Declined("its result is not contiguous, and PyTorch may need no copy of it")
    return Translation([part._replace(inputs={**part.inputs, "out": written})], [written])


def _mm(settings: Settings, a: Tensor, b: Tensor) -> Translation:
    return _product(settings, 2, a, b, {"a": Given(0), "b": Given(1)})


def _addmm(settings: Settings, bias: Tensor, a: Tensor, b: Tensor, beta: int, alpha: int) -> Translation:
    return _product(settings, 2, a, b, {"a": Given(1), "b": Given(2), "bias": Given(0)})


def _bmm(settings: Settings, a: Tensor, b: Tensor) -> Translation:
    return _product(settings, 3, a, b, {"a": Given(0), "b": Given(1)})


def _product(settings: Settings, rank: int, a: Tensor, b: Tensor, inputs: dict[str, Given]) -> Translation:
    if a.ndim != rank or b.ndim != rank:
        raise Declined("its tensors have the wrong number of axes")
    problem = MatmulProblem(
        a=tuple(a.shape),
        b=tuple(b.shape),
        transpose_a=not a.is_contiguous(),
        transpose_b=not b.is_contiguous(),
        bias="bias" in inputs,
        dtype=narrow_dtype_name(a.dtype),
        allow_tf32=settings.matmul_tf32,
    )
    factors = zip((a, b), filter(None, problem.operands), strict=False)
    if not all(view_of(operand.name, tensor).has_strides(operand.strides) for tensor, operand in factors):
        raise Declined("a factor is not dense, and PyTorch may need no copy of it")
    return Translation([Part(problem, inputs)], outputs("out"))


def has_stock(problem: MatmulProblem) -> bool:
    return len(problem.a) == len(problem.b) and not (problem.bias and len(problem.a) == 3)


def stock_call(problem: MatmulProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    if problem.bias:
        return "addmm", tensors["bias"], tensors["a"], tensors["b"]
    return "mm" if len(problem.a) == 2 else "bmm", tensors["a"], tensors["b"]
