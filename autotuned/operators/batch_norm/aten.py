"""PyTorch's three batch norms (native, cuDNN's and MIOpen's) and their backwards.

All save the mean and the inverse standard deviation, so any forward pass may be followed by any backward pass.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.dtypes import NEGLIGIBLE, accumulator
from autotuned.base.layout import Shape, dense_strides, same_memory
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import C, Platform, suggest_memory_format
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Derived, Empty, Given, Output, Part, Translation, outputs
from autotuned.operators.batch_norm.odd_planes import misreads
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.runtime.tensors.view import view_of

Vector = Tensor | None
_VENDORS = {"cuda": "cudnn", "rocm": "miopen"}


def kernels(platform: Platform) -> list[AtenKernel]:
    found = [
        AtenKernel("native_batch_norm", functools.partial(forward, "native"), is_forward=True),
        AtenKernel("native_batch_norm_backward", _native_backward),
    ]
    if vendor := _VENDORS.get(platform.name):
        kernel = functools.partial(AtenKernel, is_wrong_for=misreads if vendor == "miopen" else None)
        found.append(kernel(f"{vendor}_batch_norm", functools.partial(forward, vendor), is_forward=True))
        found.append(kernel(f"{vendor}_batch_norm_backward", functools.partial(vendor_backward, vendor)))
    return found


def forward(vendor: str, settings: Settings, x: Tensor, *rest: Any) -> Translation:
    weight, bias, mean, var, training, _, eps = rest
    if vendor != "native" and (bias is None or vendor_of(x, weight, training) != vendor):
        raise Declined(f"PyTorch would not give it to {vendor}")
    if vendor == "cudnn" and training and cudnn_reserve_bytes(x):
        raise Declined("cuDNN's backward pass would need a reserve that only its forward pass fills")
    if (mean is None) != (var is None):
        raise Declined("it has one running statistic")
    # Only this kernel returns x's very strides, and the statistics outside training.
    native_on_gpu = vendor == "native" and not x.is_cpu
    fast_path = x.is_cpu and all(vector is None or vector.is_contiguous() for vector in rest[:4])
    strides = x.stride() if native_on_gpu else _suggested_strides(x, fast_path)
    present = {"weight": weight is not None, "bias": bias is not None, "running_stats": mean is not None}
    problem = _problem(x, rest[:4], strides, eps, training=training, **present)
    inputs = {name: Given(at) for at, name in enumerate(("x", "weight", "bias", "running_mean", "running_var"))}
    results = outputs("y", "mean", "inv_std")
    if not (training or native_on_gpu):
        results[1:] = [Empty(getattr(torch, accumulator(problem.dtype)))] * 2
    reserve = [Empty(torch.uint8)] * (vendor == "cudnn")
    return Translation([Part(problem, inputs, (Given(6), Given(7)), {"y": strides})], [*results, *reserve])


def _native_backward(settings: Settings, dy: Tensor, x: Tensor, weight: Vector, *rest: Any) -> Translation:
    running_mean, running_var, mean, inv_std, training, eps, (wants_dx, *wants_sums) = rest
    if not wants_dx or (weight is None and any(wants_sums)):
        raise Declined("it needs no gradient of x, or one of a weight that it lacks")
    inputs: dict[str, Given | Derived] = {"dy": Given(0), "x": Given(1), "weight": Given(2)}
    inputs |= {"mean": Given(5), "inv_std": Given(6)}
    if not training and running_var is not None and (inv_std is None or x.is_cpu or not inv_std.numel()):
        mean, inv_std, plus_eps = running_mean, running_var, Derived(torch.ops.aten.add.Scalar, (Given(4), Given(8)))
        inputs |= {"mean": Given(3), "inv_std": Derived(torch.ops.aten.rsqrt.default, (plus_eps,))}
    memory_format = suggest_memory_format(dy)
    fast_path = x.is_cpu and memory_format == suggest_memory_format(x) and dy.is_contiguous(memory_format=memory_format)
    strides = _suggested_strides(x, fast_path) if training or x.is_cpu else dense_strides(x.shape)
    if training and not x.is_cpu and x.ndim == 3 and x.stride(1) == dy.stride(1) == 1:
        strides = x.stride()
    problem = _gradient_problem(dy, x, (weight, mean, inv_std), strides, eps, training)
    sums = [Output(name) if wanted else None for name, wanted in zip(("dweight", "dbias"), wants_sums, strict=True)]
    return Translation([Part(problem, inputs, (0.0, Given(8)), {"dx": strides})], [Output("dx"), *sums])


def vendor_backward(vendor: str, settings: Settings, x: Tensor, dy: Tensor, weight: Tensor, *rest: Any) -> Translation:
    (mean, inv_std, eps), strides = rest[2:5], _suggested_strides(x)
    problem = _gradient_problem(dy, x, (weight, mean, inv_std), strides, eps, training=True)
    inputs = {"dy": Given(1), "x": Given(0), "weight": Given(2), "mean": Given(5), "inv_std": Given(6)}
    return Translation([Part(problem, inputs, (0.0, Given(7)), {"dx": strides})], outputs("dx", "dweight", "dbias"))


def _suggested_strides(x: Tensor, plain_if_possible: bool = False) -> Shape:
    """Where both formats fit, x's strides decide, except on the CPU's fast path."""
    is_plain = suggest_memory_format(x) == torch.contiguous_format or (plain_if_possible and x.is_contiguous())
    return dense_strides(x.shape, channels_last=not is_plain)


def _gradient_problem(
    dy: Tensor, x: Tensor, vectors: Sequence[Vector], strides: Shape, eps: float, training: bool
) -> BatchNormProblem:
    if dy.dtype != x.dtype:
        raise Declined("its gradient has another dtype")
    return _problem(x, vectors, strides, eps, direction="backward", training=training, weight=vectors[0] is not None)


def _problem(
    x: Tensor, vectors: Sequence[Vector], result_strides: Shape, eps: float, **fields: Any
) -> BatchNormProblem:
    view = view_of("x", x)
    channels_last = bool(view.channels_last)
    dense = dense_strides(view.shape, channels_last)
    if not (view.has_strides(dense) and same_memory(view.shape, dense, result_strides)):
        raise Declined("x is not dense, or not in its result's layout")
    if not eps >= NEGLIGIBLE:
        raise Declined("its eps is as good as 0, where each of PyTorch's kernels has rules of its own")
    # Converting them to and fro would take more launches than PyTorch's kernel has.
    dtypes = {view_of("a vector", vector).dtype for vector in vectors if vector is not None}
    if (dtypes or ({view.dtype} if x.is_cpu else set())) - {accumulator(view.dtype)}:
        raise Declined("its parameters or statistics are 16 bits wide, or of another dtype")
    return BatchNormProblem(input=view.shape, dtype=view.dtype, layout="NHWC" if channels_last else "NCHW", **fields)


def vendor_of(x: Tensor, weight: Tensor | None, training: bool) -> str:
    """Whose kernel F.batch_norm picks, given a bias and running statistics like the weight."""
    if weight is None:
        return "native"
    return str(C._select_batch_norm_backend(x, weight, weight, weight, weight, training, 1e-5).name.lower())


def cudnn_reserve_bytes(x: Tensor) -> int:
    """What cuDNN's forward pass keeps for its backward pass, beside the statistics."""
    return int(C._get_cudnn_batch_norm_reserve_space_size(x, True))


def stock_call(problem: BatchNormProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    x, weight, training, (momentum, eps) = tensors["x"], tensors.get("weight"), bool(problem.training), scalars
    vendor = vendor_of(x, weight if problem.bias else None, training)
    if problem.direction == "forward":
        others = map(tensors.get, ("bias", "running_mean", "running_var"))
        return f"{vendor}_batch_norm", x, weight, *others, training, momentum, eps
    dy, saved = tensors["dy"], (tensors["mean"], tensors["inv_std"])
    if vendor == "native" or not training:
        running, mask = (None, None) if training else saved, [True, problem.weight, problem.weight]
        return "native_batch_norm_backward", dy, x, weight, *running, *saved, training, eps, mask
    reserve = [x.new_empty(cudnn_reserve_bytes(x), dtype=torch.uint8)] if vendor == "cudnn" else []
    return f"{vendor}_batch_norm_backward", x, dy, weight, None, None, *saved, eps, *reserve
