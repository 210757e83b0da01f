"""aten::max_pool2d_with_indices and its backward. The indices are PyTorch's, so any forward suits any backward."""

import functools
from typing import Any

import torch
from torch import Tensor

from autotuned.base.layout import dense_strides
from autotuned.base.validate import per_axis
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Part, Translation, outputs
from autotuned.operators.max_pool.problem import MaxPoolProblem
from autotuned.runtime.tensors.view import view_of


def kernels(platform: Platform) -> list[AtenKernel]:
    return kernels_for(MaxPoolProblem)


def kernels_for(kind: type[MaxPoolProblem], light: Light | None = None) -> list[AtenKernel]:
    return [
        AtenKernel(_name(kind), functools.partial(_forward, kind), light=light),
        AtenKernel(f"{_name(kind)}_backward", functools.partial(_backward, kind), light=light),
    ]


def _name(kind: type[MaxPoolProblem]) -> str:
    return f"max_pool{kind.rank}d_with_indices"


def _forward(kind: type[MaxPoolProblem], settings: Settings, x: Tensor, *geometry: Any) -> Translation:
    return Translation([Part(_problem(kind, "forward", x, *geometry), {"x": Given(0)})], outputs("y", "indices"))


def _backward(kind: type[MaxPoolProblem], settings: Settings, dy: Tensor, x: Tensor, *rest: Any) -> Translation:
    *geometry, indices = rest
    if (dy.dtype, dy.device, indices.dtype) != (x.dtype, x.device, torch.int64):
        raise Declined("its tensors differ in dtype or device")
    part = Part(_problem(kind, "backward", x, *geometry), {"dy": Given(0), "indices": Given(7)})
    return Translation([part], outputs("dx"))


def _problem(kind: type[MaxPoolProblem], direction: str, x: Tensor, *geometry: Any) -> MaxPoolProblem:
    view, (window, stride, padding, dilation, ceil_mode) = view_of("x", x), geometry
    # Where both layouts fit, PyTorch's choice between them follows rules of its own.
    if view.channels_last is None or x.stride() != dense_strides(view.shape, view.channels_last):
        raise Declined("x is not dense in one plain layout")
    if set(per_axis("dilation", dilation, kind.rank, 1)) != {1}:
        raise Declined("it is dilated")
    return kind(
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
    geometry = problem.window, problem.stride, problem.padding, (1,) * problem.rank, problem.ceil_mode
    if problem.direction == "forward":
        return _name(type(problem)), tensors["x"], *geometry
    return f"{_name(type(problem))}_backward", tensors["dy"], tensors["dx"], *geometry, tensors["indices"]
