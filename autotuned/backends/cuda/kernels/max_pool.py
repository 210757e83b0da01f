"""Our max pooling kernels as candidates."""

import ctypes
import itertools
import math
from typing import NamedTuple

from autotuned.backends.cuda.kernels.divisor import Divisor
from autotuned.backends.cuda.kernels.tiled_family import TiledFamily
from autotuned.backends.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.backends.plan import Plan, Task
from autotuned.ops.dtypes import ITEMSIZE
from autotuned.ops.layout import ceil_div
from autotuned.ops.max_pool_problem import MaxPoolProblem

_THREADS = 256  # as in max_pool.cu
_MOST_TAPS_A_THREAD = 160  # more spill out of its registers


class _Geometry(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        *((name, Divisor) for name in ("vectors", "columns", "bands")),
        *((name, ctypes.c_int) for name in ("channels", "height", "width", "out_h", "out_w", "pad_h", "pad_w")),
    )


class _Share(NamedTuple):
    """A thread's."""

    pool: MaxPoolProblem
    width: int  # in channels
    rows: int


class MaxPoolFamily(TiledFamily[_Share]):
    name = "max_pool.v2"

    def _tilings(self, task: Task) -> dict[str, _Share]:
        return _shares(task.computation) if isinstance(task.computation, MaxPoolProblem) else {}

    def _source(self, tiling: _Share) -> Source:
        pool, width, rows = tiling
        window = dict(zip(("WINDOW_H", "WINDOW_W", "STRIDE_H", "STRIDE_W"), pool.window + pool.stride, strict=True))
        kind = {"FORWARD": int(pool.direction == "forward"), "CHANNELS_LAST": int(pool.channels_last)}
        return Source.of("max_pool.cu", T=pool.dtype, WIDTH=width, ROWS=rows, **kind, **window)

    def _plan(self, module: Module, tiling: _Share) -> Plan:
        geometry = _geometry(*tiling)
        grid, arguments = [ceil_div(geometry.threads, _THREADS)], [*map(pointer, range(3)), constant(geometry)]
        return KernelPlan(module, [module.launch("max_pool", grid, [_THREADS], arguments)])


def _shares(pool: MaxPoolProblem) -> dict[str, _Share]:
    taps = math.prod(map(max, pool.window, pool.stride))
    widest = min(16 // ITEMSIZE[pool.dtype], _MOST_TAPS_A_THREAD // taps)
    widths = [width for width in (8, 4, 2, 1) if width <= widest and pool.image_channels % width == 0]
    # Narrow vectors write their indices in whole sectors, so they are worth a try too. Lone channels are not.
    widths = [width for width in widths if width > 1] or widths
    return {
        f"c{width}r{rows}": _Share(pool, width, rows)
        for width, rows in itertools.product(widths, (1, 2, 4))
        if (rows == 1 or width * rows * taps <= _MOST_TAPS_A_THREAD) and width * rows <= 8
    }


def _geometry(pool: MaxPoolProblem, width: int, rows: int) -> _Geometry:
    cells = pool.output[2:]
    if pool.direction == "backward":
        axes = zip(pool.input[2:], pool.padding, pool.stride, strict=True)
        cells = tuple(ceil_div(size + padding, stride) for size, padding, stride in axes)
    counts = pool.image_channels // width, cells[1], ceil_div(cells[0], rows)
    threads = pool.input[0] * pool.input[1] // pool.image_channels * math.prod(counts)
    return _Geometry(
        threads, *map(Divisor, counts), pool.image_channels, *pool.input[2:], *pool.output[2:], *pool.padding
    )
