"""Our kernels for sums as candidates."""

import ctypes
import math
from collections.abc import Iterator
from typing import NamedTuple

from autotuned.base.layout import ceil_div
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.kernels.packed import widest
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.reduction.problem import Nest, ReductionProblem

_THREADS, _DEPTH, _WARP = 256, 8, 32  # as in kernels.cu
_BLOCKS_A_PROCESSOR = 4
_FEWEST_TERMS_A_PART = 32  # with fewer, the partial sums would take much of the memory that the tensor takes


def families(device: CudaDevice) -> Families:
    return [ReductionFamily(device)]


class _Nest(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("inner", "middle_stride", "outer_stride", "outputs")),
        *((name, Divisor) for name in ("middle", "pieces")),
        *((name, ctypes.c_int64) for name in ("piece", "count")),
        ("scale", ctypes.c_float),
    )


class _Split(NamedTuple):
    problem: ReductionProblem
    nest: Nest
    width: int
    lanes: int  # threads along the inner loop
    piece: int  # the elements of that loop which they take
    parts: int  # of each sum


class ReductionFamily(TiledFamily[ReductionProblem, _Split]):
    name = "reduction.v1"
    kind = ReductionProblem

    def _can_compute(self, computation: ReductionProblem) -> bool:
        return bool(self.tilings(computation))

    def tilings(self, computation: ReductionProblem) -> dict[str, _Split]:
        if not (nest := computation.nest):
            return {}
        width = widest(computation.input.dtype, nest.inner, nest.middle_stride, nest.outer_stride)
        cuts = (_along_rows if nest.sums_inner else _down_columns)(nest, width, self._device.processors)
        return {
            f"t{lanes}e{piece}p{parts}": _Split(computation, nest, width, lanes, piece, parts)
            for lanes, piece, parts in cuts
            if parts == 1 or computation.length >= _FEWEST_TERMS_A_PART * parts
        }

    def source(self, tiling: _Split) -> Source:
        dtypes = {"T": tiling.problem.dtype, "IN": tiling.problem.input.dtype}
        return Source.beside(
            __file__, "kernels.cu", WIDTH=tiling.width, SUMS_INNER=int(tiling.nest.sums_inner), **dtypes
        )

    def _plan(self, module: Module, tiling: _Split) -> Plan:
        problem, nest, _, lanes, piece, parts = tiling
        outputs, pieces, rows = math.prod(problem.output), ceil_div(nest.inner, piece), _THREADS // lanes
        count, scale = nest.outer * nest.middle * pieces, 1 / problem.length if problem.mean else 1
        loops = nest.inner, nest.middle_stride, nest.outer_stride, outputs, Divisor(nest.middle), Divisor(pieces)
        partial = workspace_at() if parts > 1 else constant(ctypes.c_void_p())
        arguments = [pointer(0), pointer(1), partial, constant(_Nest(*loops, piece, count, scale))]
        grid = [ceil_div(count, rows)] if nest.sums_inner else [nest.outer * pieces, parts]
        launches = [module.launch("sum", grid, [lanes, rows], arguments)]
        if parts == 1:
            return KernelPlan(module, launches)
        total = total_launch(module, [partial, pointer(1)], parts, outputs, outputs)
        return KernelPlan(module, [*launches, total], 4 * parts * outputs)


def _along_rows(nest: Nest, width: int, processors: int) -> Iterator[tuple[int, int, int]]:
    runs = nest.inner // width
    for each in (4 * _DEPTH, _DEPTH):  # the runs that a thread reads
        lanes = min(_WARP, 1 << (ceil_div(4 * runs, each) - 1).bit_length())
        piece = width * lanes * ceil_div(runs, lanes * ceil_div(runs, lanes * each))
        yield lanes, piece, nest.outer * ceil_div(nest.inner, piece)


def _down_columns(nest: Nest, width: int, processors: int) -> Iterator[tuple[int, int, int]]:
    runs = nest.inner // width
    for most_lanes in (8, _WARP):
        pieces = ceil_div(runs, most_lanes)
        lanes = ceil_div(runs, pieces)
        most_parts = nest.middle // (_THREADS // lanes * _DEPTH)
        yield lanes, lanes * width, max(1, min(_BLOCKS_A_PROCESSOR * processors // (nest.outer * pieces), most_parts))
