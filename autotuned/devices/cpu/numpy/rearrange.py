"""The copies and sums of rewrites."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from autotuned.base.dtypes import Array, decode, encode
from autotuned.core.problem import Scalars
from autotuned.core.rearrange import DESTINATION, SOURCE, Rearrange, Total
from autotuned.devices.cpu.numpy.chunks import boxes


def rearrange(copy: Rearrange, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    def view(slot: int, strides: list[int], box: list[range]) -> Array:
        flat = tensors[slot]
        start = copy.starts[slot] + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        in_bytes = [stride * flat.itemsize for stride in strides]
        return np.ndarray([len(span) for span in box], flat.dtype, flat.data, start * flat.itemsize, in_bytes)

    if (copy.windows and not copy.crops) or any(axis.filled < axis.size for axis in copy.axes):
        tensors[DESTINATION].fill(0)
    sources, destinations = [axis.source for axis in copy.axes], [axis.destination for axis in copy.axes]
    for box in _boxes_inside(copy):
        view(DESTINATION, destinations, box)[...] = view(SOURCE, sources, box)


def _boxes_inside(copy: Rearrange) -> Iterator[list[range]]:
    """Of the axes that move in one window, the longest is sliced and the others go an index at a time."""
    whole = [range(axis.filled) for axis in copy.axes]
    pieces = []
    for number, window in enumerate(copy.windows):
        steps = {index: axis.steps[number] for index, axis in enumerate(copy.axes) if axis.steps[number]}
        *others, longest = sorted(steps, key=lambda index: len(whole[index]))
        found = []
        for chosen in itertools.product(*(whole[index] for index in others)):
            fixed = dict(zip(others, chosen, strict=True))
            at = window.start + sum(steps[index] * value for index, value in fixed.items())
            at, step = (at, steps[longest]) if steps[longest] > 0 else (window.size - 1 - at, -steps[longest])
            if span := range(max(0, -(at // step)), min(len(whole[longest]), (window.size - 1 - at) // step + 1)):
                found.append({longest: span} | {index: range(value, value + 1) for index, value in fixed.items()})
        pieces.append(found)
    for combination in itertools.product(*pieces):
        narrowed = {index: span for piece in combination for index, span in piece.items()}
        yield [narrowed.get(index, span) for index, span in enumerate(whole)]


def total(problem: Total, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    parts = tensors[SOURCE][:, : problem.size]
    for (span,) in boxes((problem.size,), problem.parts):
        tensors[DESTINATION][span] = encode(decode(parts[:, span], problem.dtype).sum(0), problem.dtype)
