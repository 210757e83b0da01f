"""aten::native_layer_norm and its backward. The statistics are PyTorch's, so any forward suits any backward."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from autotuned._native.table import Route
from autotuned.core.problem import Scalars
from autotuned.dropin import optimizer_steps as steps
from autotuned.dropin.platform import Platform, has_names
from autotuned.dropin.route import Declined, Options, TorchRoute, offer, planner
from autotuned.operators.layer_norm import OPERATOR
from autotuned.operators.layer_norm.problem import LayerNormProblem
from autotuned.runtime.routing import Tensors
from autotuned.runtime.tensors.view import view_of

Vector = Tensor | None


def kernels(platform: Platform) -> dict[str, Callable[..., Any]]:
    if not platform.has_own_kernels:
        return {}
    name, settings = "native_layer_norm", platform.settings.of
    stock_forward, stock_backward = platform.stock(name), platform.stock(f"{name}_backward")

    def forward(x: Tensor, row: Sequence[int], weight: Vector, bias: Vector, eps: float) -> Any:
        if not steps.forward_has_run:
            steps.note_forward()
        results = None if has_names(x) else offer(_plan_forward, (x, weight, bias), (settings(x), row), (eps,))
        return results or stock_forward(x, row, weight, bias, eps)

    def backward(dy: Tensor, x: Tensor, row: Sequence[int], *rest: Any) -> Any:
        mean, inv_std, weight, bias, (wants_dx, wants_dweight, wants_dbias) = rest
        sums = wants_dweight or wants_dbias
        if wants_dx and not (wants_dweight and weight is None) and not (wants_dbias and bias is None):
            results = offer(_plan_backward, (dy, x, mean, inv_std, weight), (settings(x), row, sums), ())
            if results is not None:
                dx, dweight, dbias = results if sums else (results, None, None)
                return dx, dweight if wants_dweight else None, dbias if wants_dbias else None
        return stock_backward(dy, x, row, *rest)

    return {name: forward, f"{name}_backward": backward}


@planner
def _plan_forward(tensors: Tensors, options: Options) -> Route:
    return _route(tensors, options, weight=tensors[1] is not None, bias=tensors[2] is not None)


@planner
def _plan_backward(tensors: Tensors, options: Options) -> Route:
    return _route(tensors, options, direction="backward", weight=tensors[4] is not None, parameter_gradients=options[2])


def _route(tensors: Tensors, options: Options, **fields: Any) -> Route:
    view, row = view_of("x", tensors[0]), tuple(options[1])
    if view.shape[-len(row) :] != row:
        raise Declined("x does not end in the normalized shape")
    problem = LayerNormProblem(input=view.shape, axes=len(row), dtype=view.dtype, **fields)
    return TorchRoute(OPERATOR, problem, problem.arguments, tensors, options, {})


def stock_call(
    problem: LayerNormProblem, platform: Platform, tensors: dict[str, Tensor], scalars: Scalars
) -> Callable[[], Any] | None:
    x, row, weight = tensors["x"], problem.input[-problem.axes :], tensors.get("weight")
    if problem.direction == "forward":
        return functools.partial(platform.stock("native_layer_norm"), x, row, weight, tensors.get("bias"), *scalars)
    sums = problem.parameter_gradients
    saved, mask = (tensors["mean"], tensors["inv_std"]), [True, sums and problem.weight, sums]
    backward = platform.stock("native_layer_norm_backward")
    return functools.partial(backward, tensors["dy"], x, row, *saved, weight, tensors.get("dbias"), mask)
