"""aten::convolution and its backward."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from autotuned._native.table import Route
from autotuned.core.epilogue import Epilogue
from autotuned.core.problem import Scalars
from autotuned.dropin import optimizer_steps as steps
from autotuned.dropin.platform import C, Platform
from autotuned.dropin.route import Options, TorchRoute, offer, planner
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.aten_layout import result_layout
from autotuned.operators.conv.problem import ConvProblem
from autotuned.runtime.routing import Tensors
from autotuned.runtime.tensors.view import view_of

CONV_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")  # in aten's order
_PLAIN = (1.0, 1.0, 0.01)


def kernels(platform: Platform) -> dict[str, Callable[..., Any]]:
    settings, is_tracing = platform.settings.of, C._is_tracing
    stock_forward, stock_backward = platform.stock("convolution"), platform.stock("convolution_backward")

    def forward(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
        if not steps.forward_has_run:
            steps.note_forward()
        # torch.jit.trace records what PyTorch's kernel calls, and would take a result of ours for a constant.
        y = None if is_tracing() else offer(_plan_forward, (x, w, bias), (settings(x), geometry), _PLAIN)
        return stock_forward(x, w, bias, *geometry) if y is None else y

    def backward(dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Sequence[int] | None, *geometry_and_mask: Any) -> Any:
        geometry, (wants_dx, wants_dw, wants_dbias) = geometry_and_mask[:-1], geometry_and_mask[-1]
        tensors, options = (dy, x, w), (settings(x), geometry, wants_dw)
        dx = offer(_plan_data_gradient, tensors, options, _PLAIN) if wants_dx else None
        dw = offer(_plan_weight_gradient, tensors, options, _PLAIN) if wants_dw else None
        if dx is None and dw is None:
            return stock_backward(dy, x, w, bias_sizes, *geometry_and_mask)
        mask = [wants_dx and dx is None, wants_dw and dw is None, wants_dbias]
        if mask[0] or mask[1]:
            stock_dx, stock_dw, dbias = stock_backward(dy, x, w, bias_sizes, *geometry, mask)
            return (stock_dx, dw, dbias) if mask[0] else (dx, stock_dw, dbias)
        return dx, dw, dy.sum((0, *range(2, dy.ndim))) if wants_dbias else None

    return {"convolution": forward, "convolution_backward": backward}


def _route(direction: str, tensors: dict[str, Any], options: Options) -> Route:
    (_, _, allow_tf32, _), geometry, *wants_dw = options
    x, w = view_of("x", tensors["x"]), view_of("w", tensors["w"])
    problem_fields: dict[str, Any] = dict(zip(CONV_GEOMETRY, geometry, strict=True))
    problem_fields |= {"input": x.shape, "weight": w.shape, "dtype": x.dtype, "allow_tf32": allow_tf32}
    problem_fields |= {"direction": direction, "bias": tensors.get("bias") is not None}
    layout, strides = result_layout(ConvProblem(**problem_fields), tensors, geometry, any(wants_dw))
    problem = ConvProblem(layout=layout, **problem_fields)
    return TorchRoute(OPERATOR, problem, list(tensors), tuple(tensors.values()), options, {"out": strides})


@planner
def _plan_forward(tensors: Tensors, options: Options) -> Route:
    return _route("forward", dict(zip(("x", "w", "bias"), tensors, strict=True)), options)


@planner
def _plan_data_gradient(tensors: Tensors, options: Options) -> Route:
    return _route("backward_data", dict(zip(("dy", "x", "w"), tensors, strict=True)), options)


@planner
def _plan_weight_gradient(tensors: Tensors, options: Options) -> Route:
    return _route("backward_weight", dict(zip(("dy", "x", "w"), tensors, strict=True)), options)


def has_stock(problem: ConvProblem) -> bool:
    return problem.padding != "same" and problem.computation.epilogue == Epilogue(bias=problem.bias)


def stock_call(
    problem: ConvProblem, platform: Platform, tensors: dict[str, Tensor], scalars: Scalars
) -> Callable[[], Any] | None:
    # A gradient's kernel looks only at the shape and strides of the operand that it differentiates.
    x, w = tensors.get("x", tensors["out"]), tensors.get("w", tensors["out"])
    geometry = [getattr(problem, name) for name in CONV_GEOMETRY]
    if problem.direction == "forward":
        return functools.partial(platform.stock("convolution"), x, w, tensors.get("bias"), *geometry)
    mask = [problem.direction == "backward_data", problem.direction == "backward_weight", False]
    return functools.partial(platform.stock("convolution_backward"), tensors["dy"], x, w, None, *geometry, mask)
