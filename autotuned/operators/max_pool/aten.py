"""aten::max_pool2d_with_indices and its backward. The indices are PyTorch's, so any forward suits any backward."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned._native.table import Route
from autotuned.base.layout import dense_strides
from autotuned.base.validate import per_axis
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform, has_names
from autotuned.dropin.route import Declined, Options, TorchRoute, offer, planner
from autotuned.operators.max_pool import OPERATOR
from autotuned.operators.max_pool.problem import MaxPoolProblem
from autotuned.runtime.routing import Tensors
from autotuned.runtime.tensors.view import view_of


def kernels(platform: Platform) -> dict[str, Callable[..., Any]]:
    if not platform.has_own_kernels:
        return {}
    name, settings = "max_pool2d_with_indices", platform.settings.of
    stock_forward, stock_backward = platform.stock(name), platform.stock(f"{name}_backward")

    def forward(x: Tensor, *geometry: Any) -> Any:
        results = None if has_names(x) else offer(_plan_forward, (x,), (settings(x), geometry), ())
        return results or stock_forward(x, *geometry)

    def backward(dy: Tensor, x: Tensor, *rest: Any) -> Any:
        dx = None if has_names(x) else offer(_plan_backward, (dy, rest[-1], x), (settings(x), rest[:-1]), ())
        return stock_backward(dy, x, *rest) if dx is None else dx

    return {name: forward, f"{name}_backward": backward}


@planner
def _plan_forward(tensors: Tensors, options: Options) -> Route:
    return TorchRoute(OPERATOR, _problem("forward", tensors[0], *options[1]), ("x",), tensors, options, {})


@planner
def _plan_backward(tensors: Tensors, options: Options) -> Route:
    dy, indices, x = tensors
    if (dy.dtype, dy.device, indices.dtype) != (x.dtype, x.device, torch.int64):
        raise Declined("its tensors differ in dtype or device")
    return TorchRoute(OPERATOR, _problem("backward", x, *options[1]), ("dy", "indices", "x"), tensors, options, {})


def _problem(
    direction: str,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> MaxPoolProblem:
    """The dispatcher leaves out trailing arguments that have their defaults."""
    view = view_of("x", x)
    # Where both layouts fit, PyTorch's choice between them follows rules of its own.
    if view.channels_last is None or x.stride() != dense_strides(view.shape, view.channels_last):
        raise Declined("x is not dense in one plain layout")
    if per_axis("dilation", dilation, 2, 1) != (1, 1):
        raise Declined("it is dilated")
    return MaxPoolProblem(
        input=view.shape,
        window=tuple(window),
        stride=tuple(stride or window),
        padding=tuple(padding),
        ceil_mode=ceil_mode,
        dtype=view.dtype,
        layout="NHWC" if view.channels_last else "NCHW",
        direction=direction,
    )


def stock_call(
    problem: MaxPoolProblem, platform: Platform, tensors: dict[str, Tensor], scalars: Scalars
) -> Callable[[], Any] | None:
    geometry = problem.window, problem.stride, problem.padding, (1, 1), problem.ceil_mode
    if problem.direction == "forward":
        return functools.partial(platform.stock("max_pool2d_with_indices"), tensors["x"], *geometry)
    backward = platform.stock("max_pool2d_with_indices_backward")
    return functools.partial(backward, tensors["dy"], tensors["dx"], *geometry, tensors["indices"])
