"""Our max pooling kernels as candidates."""

import ctypes
import itertools
import math
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import Shape, ceil_div
from autotuned.core.families import Families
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


class _Geometry(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        *((name, Divisor) for name in ("vectors", "columns", "bands", "layers")),
        *((name, ctypes.c_int) for name in ("channels", "depth", "height", "width", "out_d", "out_h", "out_w")),
        *((name, ctypes.c_int) for name in ("pad_d", "pad_h", "pad_w")),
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
        sizes = {"WINDOW": _in_3d(pool.window), "STRIDE": _in_3d(pool.stride)}
        window = {f"{name}_{axis}": size for name in sizes for axis, size in zip("DHW", sizes[name], strict=True)}
        kind = {"FORWARD": int(pool.direction == "forward"), "CHANNELS_LAST": int(pool.channels_last)}
        kind["DEEP"] = int(pool.rank == 3)
        return Source.beside(__file__, "kernels.cu", T=pool.dtype, WIDTH=width, ROWS=rows, **kind, **window)

    def _plan(self, module: Module, tiling: _Share) -> Plan:
        geometry = _geometry(*tiling)
        grid, arguments = [ceil_div(geometry.threads, _THREADS)], [*map(pointer, range(3)), constant(geometry)]
        return KernelPlan(module, [module.launch("max_pool", grid, [_THREADS], arguments)])


def _shares(pool: MaxPoolProblem) -> dict[str, _Share]:
    taps = math.prod(map(max, pool.window[-2:], pool.stride[-2:]))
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
    layers, lines, columns = _in_3d(cells)
    counts = pool.image_channels // width, columns, ceil_div(lines, rows), layers
    threads = pool.input[0] * pool.input[1] // pool.image_channels * math.prod(counts)
    sizes = *_in_3d(pool.input[2:]), *_in_3d(pool.output[2:]), *_in_3d(pool.padding, 0)
    return _Geometry(threads, *map(Divisor, counts), pool.image_channels, *sizes)


def _in_3d(sizes: Shape, depth: int = 1) -> Shape:
    return (depth, *sizes)[-3:]
