"""aten::_fused_rms_norm and its backward, which `nn.RMSNorm` and `F.rms_norm` call on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.dtypes import accumulator
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Output, Part, Translation, outputs
from autotuned.operators.layer_norm.aten import row_fields
from autotuned.operators.rms_norm.problem import RmsNormProblem


def kernels(platform: Platform) -> list[AtenKernel]:
    return [AtenKernel("_fused_rms_norm", _forward, is_forward=True), AtenKernel("_fused_rms_norm_backward", _backward)]


def _forward(
    settings: Settings, x: Tensor, row: Sequence[int], weight: Tensor | None, eps: float | None
) -> Translation:
    problem = RmsNormProblem(**row_fields(x, row), weight=weight is not None)
    default_eps = torch.finfo(getattr(torch, accumulator(problem.dtype))).eps
    part = Part(problem, {"x": Given(0), "weight": Given(2)}, [default_eps if eps is None else Given(3)])
    return Translation([part], outputs("y", "inv_std"))


def _backward(settings: Settings, dy: Tensor, x: Tensor, row: Sequence[int], *rest: Any) -> Translation:
    _, weight, (wants_dx, wants_dweight) = rest
    if not wants_dx or (wants_dweight and weight is None):
        raise Declined("it needs no gradient of x, or one of a weight that it lacks")
    fields = {"direction": "backward", "weight": weight is not None, "parameter_gradients": wants_dweight}
    inputs = {"dy": Given(0), "x": Given(1), "inv_std": Given(3), "weight": Given(4)}
    part = Part(RmsNormProblem(**row_fields(x, row) | fields), inputs)
    return Translation([part], [Output("dx"), Output("dweight") if wants_dweight else None])


def stock_call(problem: RmsNormProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    x, row, weight = tensors["x"], problem.input[-problem.axes :], tensors.get("weight")
    if problem.direction == "forward":
        return "_fused_rms_norm", x, row, weight, *scalars
    mask = [True, problem.parameter_gradients and problem.weight]
    return "_fused_rms_norm_backward", tensors["dy"], x, row, tensors["inv_std"], weight, mask
