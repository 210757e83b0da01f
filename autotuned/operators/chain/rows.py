"""Our kernels for chains around a layer norm, as candidates. They share a row among threads as layer norm's own do."""

import ctypes
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import ceil_div
from autotuned.core.plan import Plan
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, scalar, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.chain.links import longest_run, operands_of, source_of
from autotuned.operators.chain.problem import ChainProblem
from autotuned.operators.layer_norm.cuda import fullest_shares

_USUAL_THREADS = 256
_DWEIGHT, _DBIAS = 8, 9  # their slots


class _Tiling(NamedTuple):
    chain: ChainProblem
    run: int
    lanes: int  # how many threads share a row
    units: int  # how many runs each holds


class RowsFamily(TiledFamily[ChainProblem, _Tiling]):
    name = "chain_rows.v1"
    kind = ChainProblem

    def _can_compute(self, computation: ChainProblem) -> bool:
        return computation.norm == "layer" and bool(self.tilings(computation))

    def tilings(self, computation: ChainProblem) -> dict[str, _Tiling]:
        run = longest_run(computation, width := computation.input[1])
        shares = fullest_shares(width // run, run, max(ITEMSIZE[dtype] for dtype in computation.data_dtypes))
        return {f"t{lanes}u{units}": _Tiling(computation, run, lanes, units) for lanes, units in shares}

    def source(self, tiling: _Tiling) -> Source:
        return source_of(tiling.chain, "rows.cu", tiling.run, UNITS=tiling.units)

    def _plan(self, module: Module, tiling: _Tiling) -> Plan:
        chain, (rows, width) = tiling.chain, tiling.chain.input
        block = [tiling.lanes, max(1, _USUAL_THREADS // tiling.lanes)]
        sizes = [constant(ctypes.c_int64(rows)), constant(ctypes.c_int(width // tiling.run))]
        bands, operands = ceil_div(rows, block[1]), operands_of(chain)
        if chain.is_forward:
            summing, applying = (
                module.launch("pass", [bands], block, [*operands, *sizes, constant(sums), scalar(1), scalar(2)])
                for sums in map(ctypes.c_int, (True, False))
            )
            return KernelPlan(module, [KernelPlan(module, [summing]), KernelPlan(module, [applying] * chain.adds)])
        # Each block leaves two rows of sums, so there are no more blocks than run at once.
        shared_bytes = 4 * width * block[1] if block[1] > 1 else 0
        resident = module.resident_blocks("pass", block[0] * block[1], shared_bytes)
        blocks = ceil_div(bands, ceil_div(bands, max(1, resident) * self._device.processors))
        launches = [
            module.launch("pass", [blocks], block, [*operands, workspace_at(), *sizes, scalar(2)], shared_bytes),
            total_launch(module, [workspace_at(), pointer(_DWEIGHT), pointer(_DBIAS)], blocks, width, 2 * width),
        ]
        return KernelPlan(module, [KernelPlan(module, launches), KernelPlan(module, [])], 2 * blocks * 4 * width)
