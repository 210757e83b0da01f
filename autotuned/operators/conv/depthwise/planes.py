"""How planes.cu, for channels first, divides its work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from autotuned.base.errors import BackendError
from autotuned.base.layout import ceil_div
from autotuned.devices.cuda.modules import Module
from autotuned.operators.conv.depthwise.sweep import (
    KERNEL,
    THREADS,
    WARP,
    Config,
    Launch,
    Sweep,
    even_share,
    integers,
    round_up,
)

_CHUNK_BYTES = 16
_MOST_SHARED_BYTES = 56 * 1024  # four blocks on a large multiprocessor, and one on the smallest
_MOST_BANDS = 0xFFFF


@dataclass(frozen=True)
class _Tile:
    planes: int
    segments: int
    in_bytes: int
    out_bytes: int


def configs(sweep: Sweep, processors: int) -> Iterator[Config]:
    # An odd width keeps neighbouring threads in different banks of shared memory.
    wide = sweep.best_columns(7, 9) if sweep.height.outputs > 1 else sweep.best_columns(15)
    columns = wide if sweep.blocks(1, wide) else sweep.best_columns(3)
    is_tall = sweep.height.up > 1 or (sweep.height.taps > 3 and sweep.height.down == 1)
    for rows in (14, 7, 4) if is_tall else (7, 14):
        # Each wave of a weight gradient leaves more parts to add up.
        for waves in (1, 2) if sweep.is_weight_gradient else (64, 1):
            config = Config(1, columns, sweep.even_rows(rows), waves)
            if sweep.allows(config) and _tile(sweep, config):
                yield config


def launch(sweep: Sweep, config: Config, module: Module, processors: int) -> Launch:
    if not (tile := _tile(sweep, config)):
        raise BackendError(f"the depthwise kernel {config} does not fit these planes")
    threads = round_up(tile.planes * tile.segments * sweep.strips(config.columns), WARP)
    shared_bytes = max(tile.in_bytes + tile.out_bytes, sweep.is_weight_gradient * 4 * threads * sweep.taps)
    planes, bands = sweep.images * sweep.channels, ceil_div(sweep.segments(config.rows), tile.segments)
    tiles = ceil_div(planes, tile.planes)
    # After so many tiles the channels repeat.
    period = sweep.channels // math.gcd(sweep.channels, tile.planes)
    room = config.waves * processors * module.resident_blocks(KERNEL, threads, shared_bytes)
    width = min(tiles, period * even_share(ceil_div(tiles, period), max(room // bands // period, 1)))
    tiling = integers(tile.planes, tile.segments, tile.in_bytes // sweep.itemsize)
    parts = bands * min(width * tile.planes, planes) // sweep.channels
    return Launch((width, bands), threads, shared_bytes, tiling, parts)


def _tile(sweep: Sweep, config: Config) -> _Tile | None:
    """The largest that a block has threads and shared memory for."""
    segments, most = sweep.segments(config.rows), THREADS // sweep.strips(config.columns)
    # Round numbers of planes share factors with the channels, which lets the grid come near any size.
    whole = [(planes, segments) for planes in range(most // segments, 0, -1) if planes <= 16 or planes % 8 == 0]
    banded = [(1, even_share(segments, count)) for count in range(min(most, segments - 1), 0, -1)]
    for tile in (_sized(sweep, config, *shape) for shape in whole + banded):
        if tile.in_bytes + tile.out_bytes <= _MOST_SHARED_BYTES and segments <= _MOST_BANDS * tile.segments:
            return tile if config.vector == 1 else None
    return None


def _sized(sweep: Sweep, config: Config, planes: int, segments: int) -> _Tile:
    def buffer_bytes(rows: int, width: int) -> int:
        return round_up(planes * rows * width * sweep.itemsize, _CHUNK_BYTES) + _CHUNK_BYTES

    height, rows = sweep.height, segments * config.rows
    in_rows = height.inputs if rows >= height.outputs else min(height.span(rows), height.inputs)
    out_bytes = buffer_bytes(min(rows, height.outputs), sweep.width.outputs)
    # The filters pass through the output's buffer.
    return _Tile(planes, segments, buffer_bytes(in_rows, sweep.width.inputs), max(out_bytes, 4 * planes * sweep.taps))
