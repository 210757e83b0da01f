"""aten::native_layer_norm and its backward. The statistics are PyTorch's, so any forward suits any backward."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Output, Part, Translation, outputs
from autotuned.operators.layer_norm.problem import LayerNormProblem
from autotuned.runtime.tensors.view import view_of

Vector = Tensor | None


def kernels(platform: Platform) -> list[AtenKernel]:
    return [
        AtenKernel("native_layer_norm", _forward, is_forward=True),
        AtenKernel("native_layer_norm_backward", _backward),
    ]


def _forward(
    settings: Settings, x: Tensor, row: Sequence[int], weight: Vector, bias: Vector, eps: float
) -> Translation:
    problem = LayerNormProblem(**row_fields(x, row), weight=weight is not None, bias=bias is not None)
    part = Part(problem, {"x": Given(0), "weight": Given(2), "bias": Given(3)}, [Given(4)])
    return Translation([part], outputs("y", "mean", "inv_std"))


def _backward(settings: Settings, dy: Tensor, x: Tensor, row: Sequence[int], *rest: Any) -> Translation:
    _, _, weight, bias, (wants_dx, wants_dweight, wants_dbias) = rest
    if not wants_dx or (wants_dweight and weight is None) or (wants_dbias and bias is None):
        raise Declined("it needs no gradient of x, or one of a parameter that it lacks")
    fields = {
        "direction": "backward",
        "weight": weight is not None,
        "parameter_gradients": wants_dweight or wants_dbias,
    }
    inputs = {"dy": Given(0), "x": Given(1), "mean": Given(3), "inv_std": Given(4), "weight": Given(5)}
    results = [Output("dx"), Output("dweight") if wants_dweight else None, Output("dbias") if wants_dbias else None]
    return Translation([Part(LayerNormProblem(**row_fields(x, row) | fields), inputs)], results)


def row_fields(x: Tensor, row: Sequence[int]) -> dict[str, Any]:
    view = view_of("x", x)
    if view.shape[-len(row) :] != tuple(row):
        raise Declined("x does not end in the normalized shape")
    return {"input": view.shape, "axes": len(row), "dtype": view.dtype}


def stock_call(problem: LayerNormProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    x, row, weight = tensors["x"], problem.input[-problem.axes :], tensors.get("weight")
    if problem.direction == "forward":
        return "native_layer_norm", x, row, weight, tensors.get("bias"), *scalars
    sums = problem.parameter_gradients
    saved, mask = (tensors["mean"], tensors["inv_std"]), [True, sums and problem.weight, sums]
    return "native_layer_norm_backward", tensors["dy"], x, row, *saved, weight, tensors.get("dbias"), mask
