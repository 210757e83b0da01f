"""1x1 convolutions as PyTorch's matrix products, which take a new size far more cheaply than cuDNN's plans do.

They are never timed, so only the forms are given in which searches have found a product as fast as cuDNN.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.dropin.platform import C, overload_of, suggest_memory_format
from autotuned.dropin.translation import Derived, Given

_ALIGNMENT = 8  # elements in the rows that the fastest kernels take
_LEAST_PLANE = 512  # with channels first, each image is a product of its own

_Source = Given | Derived


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> list[Derived | None] | None:
    if bias is not None and (bias.shape, bias.dtype, bias.device) != (w.shape[:1], w.dtype, w.device):
        return None
    if (channels_last := _layout(x, w, geometry)) is None:
        return None
    y = _product(Given(0), _call("view", Given(1), list(w.shape[:2])), x.shape, len(w), channels_last)
    return [y if bias is None else _call("add_.Tensor", y, _call("view", Given(2), [-1, 1, 1]))]


def backward(dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Any, *rest: Any) -> list[Derived | None] | None:
    *geometry, (wants_dx, wants_dw, _) = rest
    if (channels_last := _layout(x, w, geometry)) is None or not _is_dense(dy, channels_last):
        return None
    if (dy.shape, dy.dtype, dy.device) != ((len(x), len(w), *x.shape[2:]), x.dtype, x.device):
        return None
    filters, channels = w.shape[:2]
    dx = _product(Given(0), _call("t", _call("view", Given(2), [filters, channels])), dy.shape, channels, channels_last)
    # With channels first, the sums of the weight's gradient would be spread over too few of the GPU's processors.
    dw = _call("mm", _call("t", _rows(Given(0), filters)), _rows(Given(1), channels))
    results = [dx if wants_dx else None, _images(dw, (filters, channels, 1, 1)) if wants_dw and channels_last else None]
    return [*results, None] if any(results) else None


def _layout(x: Tensor, w: Tensor, geometry: Sequence[Any]) -> bool | None:
    """Whether the channels are last, or None if this is no case for a product."""
    stride, padding, dilation, transposed, output_padding, groups = geometry
    if w.shape[2:] != (1, 1) or x.ndim != 4 or transposed or groups != 1 or x.shape[1] != w.shape[1]:
        return None
    if (stride, padding, dilation, output_padding) != ([1, 1], [0, 0], [1, 1], [0, 0]) or not (
        x.numel() and len(w) > 1
    ):
        return None
    # Float32 has one setting for the precision of convolutions, and another for that of products.
    if x.dtype not in (torch.float16, torch.bfloat16) or C._get_cublas_allow_fp16_accumulation():
        return None
    if (w.dtype, w.device) != (x.dtype, x.device) or not w.is_contiguous() or x.shape[1] % _ALIGNMENT:
        return None
    plane = x.shape[2] * x.shape[3]
    # With an axis of one element, a tensor may lie with channels last and still be taken for the other layout.
    if suggest_memory_format(x) == torch.channels_last:
        return True if _is_dense(x, True) and len(w) % _ALIGNMENT == 0 else None
    if suggest_memory_format(w) == torch.channels_last:
        return None
    return False if _is_dense(x, False) and plane >= _LEAST_PLANE and plane % _ALIGNMENT == 0 else None


def _is_dense(tensor: Tensor, channels_last: bool) -> bool:
    """In that layout, and not in the other as well."""
    layouts = tensor.is_contiguous(memory_format=torch.channels_last), tensor.is_contiguous()
    return layouts == (channels_last, not channels_last)


def _product(images: _Source, weight: Derived, shape: Sequence[int], filters: int, channels_last: bool) -> Derived:
    batch, channels, height, width = shape
    if channels_last:
        return _images(_call("mm", _rows(images, channels), _call("t", weight)), (batch, filters, height, width))
    planes = _call("view", images, [batch, channels, height * width])
    product = _call("bmm", _call("expand", weight, [batch, filters, channels]), planes)
    return _call("_unsafe_view", product, [batch, filters, height, width])


def _rows(images: _Source, channels: int) -> Derived:
    return _call("view", _call("permute", images, [0, 2, 3, 1]), [-1, channels])


def _images(rows: Derived, shape: Sequence[int]) -> Derived:
    return _call("permute", _call("_unsafe_view", rows, [shape[0], *shape[2:], shape[1]]), [0, 3, 1, 2])


def _call(operator: str, *arguments: Any) -> Derived:
    return Derived(overload_of(operator), arguments)
