"""Along one axis, which inputs each output reads and with what weights. The gradient's taps are the transpose.

Positions are computed in float32, as PyTorch's kernels for GPUs do, so that both pick the same pixels.
"""

from typing import NamedTuple

import numpy as np

from autotuned.base.dtypes import Array
from autotuned.base.errors import ArgumentError

NONE = -1
_F = np.float32


class Taps(NamedTuple):
    """Both are [tap][output]. An output that has fewer taps than others ends in indices of NONE."""

    indices: Array
    weights: Array


class Terms(NamedTuple):
    """The elements of a sparse matrix."""

    outputs: Array
    inputs: Array
    weights: Array

    def transposed(self) -> "Terms":
        return Terms(self.inputs, self.outputs, self.weights)

    def most(self) -> int:
        """Of one output."""
        return int(np.bincount(self.outputs).max(initial=1))

    def taps(self, size: int) -> Taps:
        order = np.argsort(self.outputs, kind="stable")
        outputs = self.outputs[order]
        places = np.arange(len(outputs)) - np.searchsorted(outputs, outputs), outputs
        taps = Taps(np.full((self.most(), size), NONE, np.int32), np.zeros((self.most(), size), _F))
        taps.indices[places], taps.weights[places] = self.inputs[order], self.weights[order]
        return taps


def picked(inputs: Array) -> Terms:
    (outputs,) = np.nonzero(inputs != NONE)
    return Terms(outputs, inputs[outputs].astype(np.int64), np.ones(len(outputs), _F))


def _step(size: int, new_size: int, scale: float) -> np.float32:
    return _F(1 / scale) if scale else _F(size) / _F(new_size)


def nearest(size: int, new_size: int, scale: float) -> Terms:
    return picked(np.minimum(np.floor(np.arange(new_size, dtype=_F) * _step(size, new_size, scale)), size - 1))


def nearest_for_gradient(size: int, new_size: int, scale: float) -> Terms:
    """PyTorch finds each input's outputs by the inverse scale, whose rounding may move one to a neighbour."""
    starts = np.ceil(np.arange(size + 1, dtype=_F) * (_F(scale) if scale else _F(new_size) / _F(size)))
    owners = np.searchsorted(starts, np.arange(new_size), side="right") - 1
    return picked(np.where(owners < size, owners, NONE))


def linear(size: int, new_size: int, scale: float, align_corners: bool) -> Terms:
    outputs = np.arange(new_size)
    if align_corners:
        positions = outputs.astype(_F) * (_F(size - 1) / _F(new_size - 1) if new_size > 1 else _F(0))
    else:  # a fused multiply and add, which rounds once
        positions = np.maximum((outputs + 0.5) * float(_step(size, new_size, scale)) - 0.5, 0).astype(_F)
    before = positions.astype(np.int64)
    if before.max() >= size:
        raise ArgumentError("its scale does not fit its sizes")
    share, after = positions - before.astype(_F), np.minimum(before + 1, size - 1)
    return Terms(np.tile(outputs, 2), np.concatenate([before, after]), np.concatenate([1 - share, share]))


def windows(starts: Array, ends: Array, divisors: Array) -> Terms:
    lengths = np.maximum(ends - starts, 0)
    outputs = np.repeat(np.arange(len(starts)), lengths)
    within = np.arange(len(outputs)) - (np.cumsum(lengths) - lengths)[outputs]
    return Terms(outputs, starts[outputs] + within, (1 / divisors[outputs]).astype(_F))


def average(size: int, new_size: int, window: int, stride: int, padding: int, counts_padding: bool) -> Terms:
    starts = np.arange(new_size) * stride - padding
    ends = np.minimum(starts + window, size + padding)
    inside = np.maximum(starts, 0), np.minimum(ends, size)
    return windows(*inside, ends - starts if counts_padding else inside[1] - inside[0])


def adaptive(size: int, new_size: int) -> Terms:
    outputs = np.arange(new_size)
    starts, ends = outputs * size // new_size, -(-(outputs + 1) * size // new_size)
    return windows(starts, ends, ends - starts)


def padded(size: int, new_size: int, padding: int, reflects: bool) -> Terms:
    positions = np.arange(new_size) - padding
    inputs = size - 1 - abs(size - 1 - abs(positions)) if reflects else positions
    return picked(np.clip(inputs, 0, size - 1))
