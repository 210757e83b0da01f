"""Our max pooling kernels as candidates."""

import ctypes
import itertools
import math
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import ceil_div
from autotuned.core.families import Families
from autotuned.core.operator import OWN_KERNELS
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.max_pool.problem import MaxPoolProblem

_THREADS = 256  # as in kernels.cu
_MOST_TAPS_A_THREAD = 160  # more spill out of its registers


def families(device: CudaDevice) -> Families:
    return [MaxPoolFamily(device)]


def library(device: CudaDevice) -> str:
    return OWN_KERNELS


class _Geometry(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        *((name, Divisor) for name in ("vectors", "columns", "bands")),
        *((name, ctypes.c_int) for name in ("channels", "height", "width", "out_h", "out_w", "pad_h", "pad_w")),
    )


class _Share(NamedTuple):
    """The part of a pool that one thread computes: so many neighbouring channels in so many rows."""

    pool: MaxPoolProblem
    width: int  # in channels
    rows: int


class MaxPoolFamily(TiledFamily[MaxPoolProblem, _Share]):
    name = "max_pool.v2"
    kind = MaxPoolProblem

    def tilings(self, computation: MaxPoolProblem) -> dict[str, _Share]:
        return _shares(computation)

    def beats_stock(self, computation: MaxPoolProblem) -> bool:
        return True

    def source(self, tiling: _Share) -> Source:
        pool, width, rows = tiling
        window = dict(zip(("WINDOW_H", "WINDOW_W", "STRIDE_H", "STRIDE_W"), pool.window + pool.stride, strict=True))
        kind = {"FORWARD": int(pool.direction == "forward"), "CHANNELS_LAST": int(pool.channels_last)}
        return Source.beside(__file__, "kernels.cu", T=pool.dtype, WIDTH=width, ROWS=rows, **kind, **window)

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
