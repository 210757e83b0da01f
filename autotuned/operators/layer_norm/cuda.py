"""Our layer norm kernels as candidates."""

import ctypes
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE, accumulator
from autotuned.base.layout import ceil_div
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import (
    Argument,
    KernelPlan,
    Module,
    Source,
    constant,
    pointer,
    scalar,
    workspace_at,
)
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.layer_norm.problem import LayerNormProblem

_MOST_THREADS, _WARP = 512, 32  # as in rows.cuh
_USUAL_THREADS = 256
_UNITS = (1, 2, 3, 4, 6, 8, 12, 24)
_MOST_ELEMENTS_A_THREAD = 24  # more spill out of its registers
_LINE_BYTES = 128
_MOST_TILINGS = 4


def families(device: CudaDevice) -> Families:
    return [LayerNormFamily(device)]


class _Tiling(NamedTuple):
    norm: LayerNormProblem
    columns: int  # how many units a row has; a unit is 16 bytes, or one element if rows are not aligned
    units: int  # how many of them each thread holds
    lanes: int  # how many threads share a row

    @property
    def rows(self) -> int:
        """How many rows a block takes at a time."""
        return max(1, _USUAL_THREADS // self.lanes)

    @property
    def sizes(self) -> list[Argument]:
        return [constant(ctypes.c_int64(self.norm.rows)), constant(ctypes.c_int(self.columns))]


class LayerNormFamily(TiledFamily[LayerNormProblem, _Tiling]):
    name = "layer_norm.v1"
    kind = LayerNormProblem

    def tilings(self, computation: LayerNormProblem) -> dict[str, _Tiling]:
        return _fullest_tilings(computation)

    def beats_stock(self, computation: LayerNormProblem) -> bool:
        return True

    def source(self, tiling: _Tiling) -> Source:
        norm = tiling.norm
        kind = {"FORWARD": int(norm.direction == "forward"), "SUMS": int(norm.parameter_gradients)}
        kind["CENTRED"] = int(norm.centred)
        vectors = int(tiling.columns < norm.width)
        return Source.beside(__file__, "kernels.cu", T=norm.dtype, VECTORS=vectors, UNITS=tiling.units, **kind)

    def _plan(self, module: Module, tiling: _Tiling) -> Plan:
        norm, no_parts = tiling.norm, constant(ctypes.c_void_p())
        if norm.parameter_gradients:
            return self._summing_plan(module, tiling)
        last = [*tiling.sizes, scalar(0)] if norm.direction == "forward" else [no_parts, *tiling.sizes]
        grid, block = [ceil_div(norm.rows, tiling.rows)], [tiling.lanes, tiling.rows]
        return KernelPlan(module, [module.launch("layer_norm", grid, block, [*map(pointer, range(6)), *last])])

    def _summing_plan(self, module: Module, tiling: _Tiling) -> Plan:
        """Each block leaves two rows of sums, so there are no more blocks than run at once."""
        norm = tiling.norm
        row_bytes = norm.width * ITEMSIZE[accumulator(norm.dtype)]
        shared_bytes = tiling.rows * row_bytes if tiling.rows > 1 else 0
        resident = module.resident_blocks("layer_norm", tiling.lanes * tiling.rows, shared_bytes)
        bands = ceil_div(norm.rows, tiling.rows)
        blocks = ceil_div(bands, ceil_div(bands, max(1, resident) * self._device.processors))
        arguments = [*map(pointer, range(6)), workspace_at(), *tiling.sizes]
        launches = [
            module.launch("layer_norm", [blocks], [tiling.lanes, tiling.rows], arguments, shared_bytes),
            total_launch(
                module, [workspace_at(), *map(pointer, range(6, 7 + norm.centred))], blocks, norm.width, 2 * norm.width
            ),
        ]
        return KernelPlan(module, launches, 2 * blocks * row_bytes)


def _fullest_tilings(norm: LayerNormProblem) -> dict[str, _Tiling]:
    itemsize = ITEMSIZE[norm.dtype]
    width = 1 if norm.width * itemsize % 16 else 16 // itemsize
    shares = fullest_shares(norm.width // width, width, itemsize)
    return {f"t{lanes}u{units}": _Tiling(norm, norm.width // width, units, lanes) for lanes, units in shares}


def fullest_shares(columns: int, width: int, itemsize: int) -> list[tuple[int, int]]:
    """Counts of threads, and of units for each, that hold `columns` units of `width` elements with the fewest idle."""
    by_lanes: dict[int, int] = {}
    for units in _UNITS:
        needed = ceil_div(columns, units)
        lanes = 1 << (needed - 1).bit_length() if needed <= _WARP else ceil_div(needed, _WARP) * _WARP
        whole_lines = units == 1 or 2 * lanes * width * itemsize >= _LINE_BYTES
        if lanes <= _MOST_THREADS and units * width <= _MOST_ELEMENTS_A_THREAD and whole_lines:
            by_lanes.setdefault(lanes, units)
    return sorted(by_lanes.items(), key=lambda share: (share[0] * share[1], abs(share[1] - 3)))[:_MOST_TILINGS]
