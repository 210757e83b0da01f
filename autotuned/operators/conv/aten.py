"""aten::convolution and its backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.core.epilogue import Epilogue
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Derived, Given, Output, Part, Translation, outputs
from autotuned.operators.conv import stand_in
from autotuned.operators.conv.aten_layout import result_layout
from autotuned.operators.conv.problem import ConvProblem
from autotuned.runtime.tensors.view import view_of

_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")  # in ATen's order
_PLAIN = (1.0, 1.0, 0.01)  # the epilogue's scalars


def kernels(platform: Platform) -> list[AtenKernel]:
    forward, backward = (stand_in.forward, stand_in.backward) if platform.name == "cuda" else (None, None)
    return [
        AtenKernel("convolution", _forward, is_forward=True, stand_in=forward),
        AtenKernel("convolution_backward", _backward, masked_parts=2, stand_in=backward),
    ]


def _forward(settings: Settings, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Translation:
    return Translation([_part("forward", settings, {"x": x, "w": w, "bias": bias}, geometry, False)], outputs("out"))


def _backward(settings: Settings, dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Any, *rest: Any) -> Translation:
    *geometry, (wants_dx, wants_dw, wants_dbias) = rest
    directions = ["backward_data"] * wants_dx + ["backward_weight"] * wants_dw
    parts = [_part(direction, settings, {"dy": dy, "x": x, "w": w}, geometry, wants_dw) for direction in directions]
    dx, dw = Output("out") if wants_dx else None, Output("out", len(parts) - 1) if wants_dw else None
    dbias = Derived(torch.ops.aten.sum.dim_IntList, (Given(0), [0, *range(2, dy.ndim)]))
    return Translation(parts, [dx, dw, dbias if wants_dbias else None])


def _part(direction: str, settings: Settings, tensors: dict[str, Any], geometry: Sequence[Any], wants_dw: bool) -> Part:
    x, w = view_of("x", tensors["x"]), view_of("w", tensors["w"])
    fields: dict[str, Any] = dict(zip(_GEOMETRY, geometry, strict=True))
    fields |= {"input": x.shape, "weight": w.shape, "dtype": x.dtype, "allow_tf32": settings.allow_tf32}
    fields |= {"direction": direction, "bias": tensors.get("bias") is not None}
    layout, strides = result_layout(ConvProblem(**fields), tensors, geometry, wants_dw)
    inputs = {name: Given(position) for position, name in enumerate(tensors)}
    return Part(ConvProblem(layout=layout, **fields), inputs, _PLAIN, {"out": strides})


def has_stock(problem: ConvProblem) -> bool:
    return problem.padding != "same" and problem.computation.epilogue == Epilogue(bias=problem.bias)


def stock_call(problem: ConvProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    # A gradient's kernel looks only at the shape and strides of the operand that it differentiates.
    x, w = tensors.get("x", tensors["out"]), tensors.get("w", tensors["out"])
    geometry = [getattr(problem, name) for name in _GEOMETRY]
    if problem.direction == "forward":
        return "convolution", x, w, tensors.get("bias"), *geometry
    mask = [problem.direction == "backward_data", problem.direction == "backward_weight", False]
    return "convolution_backward", tensors["dy"], x, w, None, *geometry, mask
