"""Convolutions on the CPU: oneDNN's, and in NumPy one matrix product for each tap of the filter."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from autotuned.base.dtypes import Array, accumulator, decode, encode
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.families import Families
from autotuned.core.problem import Scalars
from autotuned.devices.cpu.device import CpuDevice
from autotuned.devices.cpu.numpy.chunks import Box, boxes
from autotuned.devices.cpu.numpy.epilogue import store
from autotuned.devices.cpu.numpy.family import NumpyFamily
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.onednn import ConvolutionOperation
from autotuned.operators.conv.rewrites.offered import with_rewrites
from autotuned.operators.conv.rewrites.repair import Notice, Repair


def families(device: CpuDevice) -> Families:
    own = device.onednn_then_numpy(Convolution, ConvolutionOperation, convolve)
    return with_rewrites([*own, NumpyFamily(Notice, _notice), NumpyFamily(Repair, _repair)], device)


def _notice(notice: Notice, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    parts = (decode(tensors[0][box], notice.dtype) for box in boxes((notice.size,), 1))
    tensors[1][:] = not all(np.isfinite(part).all() for part in parts)


def _repair(repair: Repair, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    if tensors[3].any():
        convolve(repair.conv, tensors, scalars)


def convolve(conv: Convolution, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    if conv.direction == "backward_weight":
        _weight_gradient(conv, tensors[FIRST], tensors[SECOND], tensors[OUT])
        return
    forward = conv.direction == "forward"
    source, out = tensors[FIRST], tensors[OUT]
    filters = decode(tensors[SECOND], conv.dtype).reshape(conv.groups, -1, *conv.w[1:])
    filters = filters if forward else filters.swapaxes(1, 2)
    # NumPy's matmul is slow where the sum has one term.
    product = np.multiply if filters.shape[2] == 1 else np.matmul
    for batch, *box in _boxes(conv, out):
        where = (batch, slice(None), *box)
        total = np.zeros(out[where].swapaxes(0, 1).shape, filters.dtype)
        for tap, inside, read in _taps(conv, box, forward):
            part = total[:, :, *inside]
            matrices = np.ascontiguousarray(filters[:, :, :, *tap])
            part += product(matrices, _columns(conv, source[batch, :, *read])).reshape(part.shape)
        store(conv.epilogue, conv.dtype, total.swapaxes(0, 1), tensors, where, scalars)


def _weight_gradient(conv: Convolution, dy: Array, x: Array, dw: Array) -> None:
    total = np.zeros(conv.w, accumulator(conv.dtype))
    for batch, *box in _boxes(conv, dy):
        for tap, inside, read in _taps(conv, box, forward=True):
            gradients = _columns(conv, dy[batch, :, *box][:, :, *inside])
            total[:, :, *tap] += (gradients @ _columns(conv, x[batch, :, *read]).swapaxes(1, 2)).reshape(conv.w[:2])
    dw[...] = encode(total, conv.dtype)


def _boxes(conv: Convolution, tensor: Array) -> Iterator[Box]:
    return boxes((tensor.shape[0], *tensor.shape[2:]), max(conv.x[1], conv.y[1]))


def _columns(conv: Convolution, part: Array) -> Array:
    """For each group, a matrix of channels by positions."""
    values = decode(np.ascontiguousarray(part.swapaxes(0, 1)), conv.dtype)
    return values.reshape(conv.groups, part.shape[1] // conv.groups, -1)


def _taps(conv: Convolution, box: list[slice], forward: bool) -> Iterator[tuple[tuple[Any, ...], Box, Box]]:
    """For a box of y (`forward`) or of x: each tap that reaches it, where in the box, and where in the other tensor."""
    axes = []
    for axis, span in enumerate(box):
        stride = conv.stride[axis]
        xs, ys = (slice(0, conv.x[2 + axis]), span) if forward else (span, slice(0, conv.y[2 + axis]))
        reaching = []
        for tap in range(conv.w[2 + axis]):
            offset = tap * conv.dilation[axis] - conv.padding[axis]
            first = max(ys.start, -((offset - xs.start) // stride))
            last = min(ys.stop - 1, (xs.stop - 1 - offset) // stride)
            if first <= last:
                in_y = slice(first - ys.start, last - ys.start + 1)
                in_x = slice(first * stride + offset - xs.start, last * stride + offset - xs.start + 1, stride)
                reaching.append((tap, in_y, in_x) if forward else (tap, in_x, in_y))
        axes.append(reaching)
    for combination in itertools.product(*axes):
        taps, inside, read = zip(*combination, strict=True)
        yield taps, inside, read
