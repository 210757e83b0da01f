"""aten::max_pool2d_with_indices and its backward. The indices are PyTorch's, so any forward suits any backward."""

from typing import Any

import torch
from torch import Tensor

from autotuned.base.layout import dense_strides
from autotuned.base.validate import per_axis
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Part, Translation, outputs
from autotuned.operators.max_pool.problem import MaxPoolProblem
from autotuned.runtime.tensors.view import view_of

_NAME = "max_pool2d_with_indices"


def kernels(platform: Platform) -> list[AtenKernel]:
    return [AtenKernel(_NAME, _forward), AtenKernel(f"{_NAME}_backward", _backward)]


def _forward(settings: Settings, x: Tensor, *geometry: Any) -> Translation:
    return Translation([Part(_problem("forward", x, *geometry), {"x": Given(0)})], outputs("y", "indices"))


def _backward(settings: Settings, dy: Tensor, x: Tensor, *rest: Any) -> Translation:
    *geometry, indices = rest
    if (dy.dtype, dy.device, indices.dtype) != (x.dtype, x.device, torch.int64):
        raise Declined("its tensors differ in dtype or device")
    return Translation([Part(_problem("backward", x, *geometry), {"dy": Given(0), "indices": Given(7)})], outputs("dx"))


def _problem(direction: str, x: Tensor, *geometry: Any) -> MaxPoolProblem:
    view, (window, stride, padding, dilation, ceil_mode) = view_of("x", x), geometry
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


def stock_call(problem: MaxPoolProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    geometry = problem.window, problem.stride, problem.padding, (1, 1), problem.ceil_mode
    if problem.direction == "forward":
        return _NAME, tensors["x"], *geometry
    return f"{_NAME}_backward", tensors["dy"], tensors["dx"], *geometry, tensors["indices"]
