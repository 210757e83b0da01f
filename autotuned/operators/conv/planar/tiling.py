"""How product.cu's blocks share a convolution, and which ways are worth timing."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from autotuned.base.layout import ceil_div
from autotuned.operators.conv.convolution import Convolution

_TERMS = 64  # as in product.cu
_SHORT_SUM_STEPS = 16


class Block(NamedTuple):
    rows: int
    columns: int
    stages: int
    resident: int  # on one multiprocessor

    @property
    def shared_bytes(self) -> int:
        return 2 * self.stages * _TERMS * (self.rows + self.columns)


# From the tallest. Pieces under 16 bytes pass through L1, which is what shared memory leaves: more stages are slower.
_FOR_EVEN_PLANES = (Block(256, 128, 4, 1), Block(128, 128, 3, 2), Block(64, 128, 2, 4), Block(64, 64, 5, 2))
_FOR_ODD_PLANES = (Block(256, 128, 3, 1), Block(256, 64, 3, 1), Block(128, 64, 3, 2), Block(64, 64, 5, 2))
_FOR_WEIGHTS = (Block(256, 128, 3, 1), Block(128, 128, 4, 1), Block(128, 64, 3, 2), Block(64, 64, 5, 2))


class Tiling(NamedTuple):
    conv: Convolution
    block: Block
    parts: int = 1  # of a weight gradient's sum

    def __str__(self) -> str:
        return f"{self.block.rows}x{self.block.columns}s{self.parts}"

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The product's rows, columns and terms."""
        (filters, channels), positions = self.conv.w[:2], self.conv.x[0] * plane_of(self.conv)
        return {
            "forward": (filters, positions, channels),
            "backward_data": (channels, positions, filters),
            "backward_weight": (filters, channels, positions),
        }[self.conv.direction]

    @property
    def tiles_down(self) -> int:
        return ceil_div(self.sizes[0], self.block.rows)

    @property
    def tiles(self) -> int:
        return self.tiles_down * ceil_div(self.sizes[1], self.block.columns)

    @property
    def steps(self) -> int:
        return ceil_div(self.sizes[2], _TERMS * self.parts)


def plane_of(conv: Convolution) -> int:
    return math.prod(conv.x[2:])


def tilings(conv: Convolution, processors: int) -> Iterator[Tiling]:
    of_weights = conv.direction == "backward_weight"
    blocks = _FOR_WEIGHTS if of_weights else _FOR_ODD_PLANES if plane_of(conv) % 2 else _FOR_EVEN_PLANES
    for block in blocks:
        whole = Tiling(conv, block)
        if block.rows >= 2 * whole.sizes[0] and block.rows > blocks[-1].rows:
            continue
        parts = min(processors // whole.tiles, whole.steps // 2) if of_weights else 1
        if parts > 1:
            yield whole._replace(parts=ceil_div(whole.steps, ceil_div(whole.steps, parts)))
        if parts <= 1 or whole.steps <= _SHORT_SUM_STEPS:
            yield whole
