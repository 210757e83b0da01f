"""How pixels.cu, for channels last, divides its work."""

from collections.abc import Iterator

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

_SECTOR_BYTES, _LINE_BYTES = 32, 128
_MOST_GRID_HEIGHT = 0xFFFF
_MOST_SEGMENTS = 64
_SHORT_ROWS = 14
_SETUP_STEPS = 2  # what starting a segment costs


def configs(sweep: Sweep, processors: int) -> Iterator[Config]:
    for vector, columns in _variants(sweep):
        yield Config(vector, columns, _filling_rows(sweep, vector, columns, processors), 1)
        yield Config(vector, columns, sweep.even_rows(_SHORT_ROWS), 1 if sweep.is_weight_gradient else 16)


def launch(sweep: Sweep, config: Config, module: Module, processors: int) -> Launch:
    lanes = _lanes(sweep, config.vector)
    workers, segments = THREADS // lanes, sweep.segments(config.rows)
    threads = round_up(lanes * workers, WARP)
    shared_bytes = 4 * sweep.taps * (threads if sweep.is_weight_gradient else lanes * config.vector)
    chunks, turns = _work(sweep, config.vector, lanes, sweep.strips(config.columns) * segments)
    room = config.waves * processors * module.resident_blocks(KERNEL, threads, shared_bytes)
    height = even_share(turns, min(max(room // chunks, 1), _MOST_GRID_HEIGHT))
    return Launch((chunks, height), threads, shared_bytes, integers(lanes, workers, segments), parts=height)


def _variants(sweep: Sweep) -> list[tuple[int, int]]:
    """At most two pairs of vector and columns, since each takes a compile."""
    word, wide, narrow = 4 // sweep.itemsize, sweep.best_columns(7, 8), sweep.best_columns(4)
    # Each with the fewest resident blocks at which it is worth a try.
    largest = (2 * word, wide, 4 if sweep.is_weight_gradient or max(sweep.conv.stride) > 1 else 3)
    ranked = [largest, (word, wide, 2), (2 * word, narrow, 3), (1, wide, 2), (1, narrow, 2)]
    usable = [
        (vector, columns)
        for vector, columns, least in ranked
        if sweep.channels % vector == 0 and sweep.blocks(vector, columns) >= least
    ]
    return list(dict.fromkeys(usable))[:2]


def _lanes(sweep: Sweep, vector: int) -> int:
    """The threads side by side on one pixel: so many that few idle, and that they read whole lines if they can."""
    packs, pack_bytes = sweep.channels // vector, vector * sweep.itemsize
    step = _SECTOR_BYTES // pack_bytes

    def merit(lanes: int) -> float:
        busy = packs / round_up(packs, lanes) * (THREADS // lanes * lanes) / THREADS
        return busy - 0.05 * (0 if lanes == packs else _LINE_BYTES / min(lanes * pack_bytes, _LINE_BYTES) - 1)

    return max([*range(step, min(packs, THREADS // 2 + 1), step), *[packs] * (packs <= THREADS // 2)], key=merit)


def _work(sweep: Sweep, vector: int, lanes: int, segments_an_image: int) -> tuple[int, int]:
    """The blocks that share a pixel, and the turns that one block would need for all pixels."""
    return ceil_div(sweep.channels, lanes * vector), ceil_div(sweep.images * segments_an_image, THREADS // lanes)


def _filling_rows(sweep: Sweep, vector: int, columns: int, processors: int) -> int:
    """Short segments fill the GPU evenly; tall ones read fewer rows twice."""
    lanes, room = _lanes(sweep, vector), processors * sweep.blocks(vector, columns)

    def duration(rows: int) -> float:
        chunks, turns = _work(sweep, vector, lanes, sweep.strips(columns) * sweep.segments(rows))
        steps = (sweep.course(rows)[2] + rows / sweep.height.up) / 2
        return ceil_div(turns, max(room // chunks, 1)) * (steps + _SETUP_STEPS)

    heights = (ceil_div(sweep.height.outputs, segments) for segments in range(1, _MOST_SEGMENTS + 1))
    return min(dict.fromkeys(map(sweep.even_rows, heights)), key=duration)
