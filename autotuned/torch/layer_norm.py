"""aten::native_layer_norm and its backward. The statistics are PyTorch's, so any forward suits any backward."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from autotuned._native.table import Route
from autotuned.ops.layer_norm_problem import LayerNormProblem
from autotuned.ops.routing import Tensors
from autotuned.tensors.view import view_of
from autotuned.torch import steps
from autotuned.torch.platform import Platform, has_names
from autotuned.torch.route import Declined, Options, TorchRoute, offer, planner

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
    return TorchRoute(problem, problem.arguments, tensors, options, {})
