"""PyTorch's three batch norms (native, cuDNN's and MIOpen's) and their backwards.

All save the mean and the inverse standard deviation, so any forward pass may be followed by any backward pass.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned._native.table import Route
from autotuned.base.dtypes import accumulator
from autotuned.base.layout import Shape, dense_strides, same_memory
from autotuned.core.problem import Scalars
from autotuned.dropin import optimizer_steps as steps
from autotuned.dropin.platform import C, Platform
from autotuned.dropin.route import Declined, Options, TorchRoute, offer, planner
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.runtime.routing import Tensors
from autotuned.runtime.tensors.view import view_of

Vector = Tensor | None


def kernels(platform: Platform) -> dict[str, Callable[..., Any]]:
    found = {
        "native_batch_norm": forward_kernel(platform, "native"),
        "native_batch_norm_backward": _native_backward_kernel(platform),
    }
    if vendor := platform.batch_norm_vendor:
        found[f"{vendor}_batch_norm"] = forward_kernel(platform, vendor)
        found[f"{vendor}_batch_norm_backward"] = vendor_backward_kernel(platform, vendor)
    return found


def forward_kernel(platform: Platform, vendor: str) -> Callable[..., Any]:
    settings, stock = platform.settings.of, platform.stock(f"{vendor}_batch_norm")
    saves_in_inference = vendor == "native" and platform.key == "CUDA"

    def forward(
        x: Tensor, weight: Vector, bias: Vector, mean: Vector, var: Vector, training: bool, momentum: float, eps: float
    ) -> Any:
        if not steps.forward_has_run:
            steps.note_forward()
        results = offer(_plan_forward, (x, mean, var, weight, bias), (settings(x), vendor, training), (momentum, eps))
        if results is None:
            return stock(x, weight, bias, mean, var, training, momentum, eps)
        if not (training or saves_in_inference):
            results = results[0], results[1].new_empty(0), results[1].new_empty(0)
        return (*results, results[1].new_empty(0, dtype=torch.uint8)) if vendor == "cudnn" else results

    return forward


def _native_backward_kernel(platform: Platform) -> Callable[..., Any]:
    settings, stock = platform.settings.of, platform.stock("native_batch_norm_backward")

    def backward(dy: Tensor, x: Tensor, weight: Vector, *rest: Any) -> Any:
        running_mean, running_var, mean, inv_std, training, eps, (wants_dx, wants_dweight, wants_dbias) = rest
        if wants_dx and (weight is not None or not (wants_dweight or wants_dbias)):
            if not training and running_var is not None and (inv_std is None or x.is_cpu or not inv_std.numel()):
                mean, inv_std = running_mean, (running_var + eps).rsqrt_()
            options = (settings(x), "native", training)
            if results := offer(_plan_backward, (dy, x, weight, mean, inv_std), options, (0.0, eps)):
                return results[0], results[1] if wants_dweight else None, results[2] if wants_dbias else None
        return stock(dy, x, weight, *rest)

    return backward


def vendor_backward_kernel(platform: Platform, vendor: str) -> Callable[..., Any]:
    settings, stock = platform.settings.of, platform.stock(f"{vendor}_batch_norm_backward")

    def backward(x: Tensor, dy: Tensor, weight: Tensor, *rest: Any) -> Any:
        mean, inv_std, eps = rest[2:5]
        results = offer(_plan_backward, (dy, x, weight, mean, inv_std), (settings(x), vendor, True), (0.0, eps))
        return results or stock(x, dy, weight, *rest)

    return backward


@planner
def _plan_forward(tensors: Tensors, options: Options) -> Route:
    x, mean, var, weight, bias = tensors
    _, vendor, training = options
    if vendor != "native" and (bias is None or batch_norm_vendor(x, weight, training) != vendor):
        raise Declined(f"PyTorch would not give it to {vendor}")
    if vendor == "cudnn" and training and cudnn_reserve_bytes(x):
        raise Declined("cuDNN's backward pass would need a reserve that only its forward pass fills")
    # Only this kernel returns x's very strides.
    strides = x.stride() if vendor == "native" and not x.is_cpu else _suggested_strides(x)
    given = {"weight": weight is not None, "bias": bias is not None, "running_stats": mean is not None}
    if given["running_stats"] != (var is not None):
        raise Declined("it has one running statistic")
    return _route(x, tensors[1:], tensors, options, {"y": strides}, **given)


@planner
def _plan_backward(tensors: Tensors, options: Options) -> Route:
    dy, x, weight, *_ = tensors
    _, vendor, training = options
    if dy.dtype != x.dtype:
        raise Declined("its gradient has another dtype")
    strides = _suggested_strides(x) if training or x.is_cpu else dense_strides(x.shape)
    if vendor == "native" and training and not x.is_cpu and x.ndim == 3 and x.stride(1) == dy.stride(1) == 1:
        strides = x.stride()
    return _route(x, tensors[2:], tensors, options, {"dx": strides}, direction="backward", weight=weight is not None)


def _suggested_strides(x: Tensor) -> Shape:
    """What PyTorch's suggest_memory_format leads to. Where both formats fit a dense tensor, its strides decide."""
    strides_decide = not x.is_cpu and x.stride() == dense_strides(x.shape, channels_last=True)
    return dense_strides(x.shape, channels_last=x.ndim > 3 and (strides_decide or not x.is_contiguous()))


def _route(
    x: Tensor, vectors: Sequence[Vector], tensors: Tensors, options: Options, strides: dict[str, Shape], **fields: Any
) -> Route:
    view, (result_strides,) = view_of("x", x), strides.values()
    channels_last = bool(view.channels_last)
    dense = dense_strides(view.shape, channels_last)
    if not (view.has_strides(dense) and same_memory(view.shape, dense, result_strides)):
        raise Declined("x is not dense, or not in its result's layout")
    # Converting them to and fro would take more launches than PyTorch's kernel has.
    dtypes = {view_of("a vector", vector).dtype for vector in vectors if vector is not None}
    if (dtypes or ({view.dtype} if x.is_cpu else set())) - {accumulator(view.dtype)}:
        raise Declined("its parameters or statistics are 16 bits wide, or of another dtype")
    layout = "NHWC" if channels_last else "NCHW"
    problem = BatchNormProblem(input=view.shape, dtype=view.dtype, layout=layout, training=options[2], **fields)
    return TorchRoute(OPERATOR, problem, problem.arguments, tensors, options, strides)


def batch_norm_vendor(x: Tensor, weight: Tensor | None, training: bool) -> str:
    """Whose kernel F.batch_norm picks, given a bias and running statistics like the weight."""
    if weight is None:
        return "native"
    return str(C._select_batch_norm_backend(x, weight, weight, weight, weight, training, 1e-5).name.lower())


def cudnn_reserve_bytes(x: Tensor) -> int:
    """What cuDNN's forward pass keeps for its backward pass, beside the statistics."""
    return int(C._get_cudnn_batch_norm_reserve_space_size(x, True))


def stock_call(
    problem: BatchNormProblem, platform: Platform, tensors: dict[str, Tensor], scalars: Scalars
) -> Callable[[], Any] | None:
    momentum, eps = scalars
    x, weight, training = tensors["x"], tensors.get("weight"), bool(problem.training)
    vendor = batch_norm_vendor(x, weight if problem.bias else None, training)
    if problem.direction == "forward":
        others = map(tensors.get, ("bias", "running_mean", "running_var"))
        return functools.partial(platform.stock(f"{vendor}_batch_norm"), x, weight, *others, training, momentum, eps)
    dy, saved = tensors["dy"], (tensors["mean"], tensors["inv_std"])
    if vendor == "native" or not training:
        running, mask = (None, None) if training else saved, [True, problem.weight, problem.weight]
        backward = platform.stock("native_batch_norm_backward")
        return functools.partial(backward, dy, x, weight, *running, *saved, training, eps, mask)
    reserve = [x.new_empty(cudnn_reserve_bytes(x), dtype=torch.uint8)] if vendor == "cudnn" else []
    backward = platform.stock(f"{vendor}_batch_norm_backward")
    return functools.partial(backward, x, dy, weight, None, None, *saved, eps, *reserve)
