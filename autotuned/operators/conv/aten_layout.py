"""The strides of PyTorch's convolution results, found without running it: its kernel might search or compile."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.layout import Shape, dense_strides
from autotuned.core.epilogue import OUT
from autotuned.dropin.platform import C, suggest_memory_format
from autotuned.dropin.translation import Declined
from autotuned.operators.conv.problem import ConvProblem

_UNKNOWN_BACKENDS = {"Overrideable", "Winograd3x3Depthwise", "Xnnpack2d"}


def result_layout(
    problem: ConvProblem, tensors: dict[str, Any], geometry: Sequence[Any], wants_dw: bool
) -> tuple[str, Shape]:
    """The layout in which PyTorch would compute, and its result's strides. Raises what PyTorch's checks raise."""
    if len({(tensor.dtype, tensor.device) for tensor in tensors.values() if tensor is not None}) > 1:
        raise Declined("its tensors differ in dtype or device")
    backend = C._select_conv_backend(tensors["x"], tensors["w"], tensors.get("bias"), *geometry)
    if backend.name.endswith("Empty"):
        raise Declined("it is empty")
    if backend.name in _UNKNOWN_BACKENDS:
        raise Declined(f"PyTorch runs it on its backend {backend.name}")

    def stand_in(name: str) -> Tensor:
        """PyTorch runs one dimension as two, after making x contiguous."""
        tensor: Tensor = tensors[name]
        if problem.computation.rank > 1:
            return tensor.detach()
        return (tensor.contiguous() if name == "x" else tensor).detach().unsqueeze(2)

    def suggested(first: Tensor, second: Tensor) -> torch.memory_format:
        return C._conv_determine_backend_memory_format(first, second, backend)  # type: ignore[no-any-return]

    x, w, out = stand_in("x"), stand_in("w"), problem.operands[OUT]
    assert out
    memory_format = suggested(x, w)
    if problem.direction != "forward" and backend.name.startswith("Cudnn"):
        # Here each gradient follows its own two operands, once they have been made dense.
        x = _dense(x, memory_format) if wants_dw else x
        dy, x_format = stand_in("dy"), suggested(x, x)
        if problem.transposed:
            dy = _dense(dy, x_format)
        elif suggested(dy, dy) != x_format:  # `to`, unlike `contiguous`, also changes strides that fit both formats
            dy = _formed(dy, x_format)
        memory_format = suggested(dy, w if problem.direction == "backward_data" else x)
    elif backend.name.startswith("Slow") and memory_format != torch.contiguous_format:
        x, w = x.contiguous(memory_format=memory_format), w.contiguous(memory_format=memory_format)
        if problem.groups > 1:  # it runs them one by one, and joins their results
            x, w = _first_group(x, 1, problem.groups), _first_group(w, 0, problem.groups)
            memory_format = suggested(x, w)
        if problem.direction == "backward_weight" and backend.name != "SlowDilated2d":
            memory_format = suggest_memory_format(w.contiguous(memory_format=memory_format))
        if problem.groups > 1:
            result = torch.empty(out.shape, device="meta")
            result = result if problem.computation.rank > 1 else result.unsqueeze(2)
            one_group = result.chunk(problem.groups, int(problem.direction != "backward_weight"))[0]
            memory_format = suggest_memory_format(_formed(one_group, memory_format))
    channels_last = memory_format != torch.contiguous_format
    return "NHWC" if channels_last else "NCHW", dense_strides(out.shape, channels_last)


def _first_group(tensor: Tensor, axis: int, groups: int) -> Tensor:
    return tensor.chunk(groups, axis)[0].contiguous(memory_format=suggest_memory_format(tensor))


def _dense(tensor: Tensor, memory_format: torch.memory_format) -> Tensor:
    """A tensor with the strides of `tensor.contiguous(memory_format)`, and no memory."""
    return tensor if tensor.is_contiguous(memory_format=memory_format) else _formed(tensor, memory_format)


def _formed(tensor: Tensor, memory_format: torch.memory_format) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta", memory_format=memory_format)
