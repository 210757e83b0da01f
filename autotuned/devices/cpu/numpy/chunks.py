"""Cutting tensors into boxes, so that a kernel's temporaries stay small whatever the problem's size."""

import itertools
from collections.abc import Iterator, Sequence

from autotuned.base.dtypes import Array

CHUNK_ELEMENTS = 1 << 20

Box = tuple[slice, ...]


def boxes(shape: Sequence[int], depth: int) -> Iterator[Box]:
    """Boxes that cover `shape`, where each position stands for `depth` elements."""
    room = CHUNK_ELEMENTS // depth
    axes: list[list[slice]] = []
    for size in reversed(shape):
        step = max(1, min(size, room))
        axes.insert(0, [slice(start, min(start + step, size)) for start in range(0, size, step)])
        room //= size
    return itertools.product(*axes)


def channel_boxes(tensor: Array) -> Iterator[Box]:
    """Boxes of an N, C, spatial tensor, each with all of the channels."""
    for batch, *spatial in boxes((tensor.shape[0], *tensor.shape[2:]), tensor.shape[1]):
        yield (batch, slice(None), *spatial)


def along_channels(vector: Array, ndim: int) -> Array:
    return vector.reshape(-1, *[1] * (ndim - 2))
