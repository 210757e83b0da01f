"""Our layer norm kernels as candidates."""

import ctypes
from typing import TYPE_CHECKING, NamedTuple

from autotuned.backends.cuda.kernels.total import total_launch
from autotuned.backends.cuda.modules import (
    Argument,
    KernelPlan,
    Module,
    Source,
    constant,
    pointer,
    scalar,
    workspace_at,
)
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.dtypes import ITEMSIZE, accumulator
from autotuned.ops.layer_norm_problem import LayerNormProblem
from autotuned.ops.layout import ceil_div

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_MOST_THREADS, _WARP = 512, 32  # as in layer_norm.cu
_USUAL_THREADS = 256
_UNITS = (1, 2, 3, 4, 6, 8, 12, 24)
_MOST_ELEMENTS_A_THREAD = 24  # more spill out of its registers
_LINE_BYTES = 128
_MOST_TILINGS = 4


class _Tiling(NamedTuple):
    columns: int  # units in a row
    units: int  # in a thread
    lanes: int  # threads for a row

    @property
    def rows(self) -> int:
        """In a block."""
        return max(1, _USUAL_THREADS // self.lanes)


class LayerNormFamily(Family):
    name = "layer_norm.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        if not isinstance(norm := task.computation, LayerNormProblem):
            return []
        return [
            Candidate(detail, compiles=not self._device.modules.is_loaded(_source(norm, tiling)))
            for detail, tiling in _tilings(norm).items()
        ]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        norm = task.computation
        if not isinstance(norm, LayerNormProblem) or not (tiling := _tilings(norm).get(detail)):
            raise BackendError(f"there is no layer norm kernel {detail!r} for {norm}")
        module = self._device.modules.load(_source(norm, tiling), artifacts)
        if norm.parameter_gradients:
            return self._summing(module, norm, tiling)
        last = [*_sizes(norm, tiling), scalar(0)]
        if norm.direction == "backward":
            last = [constant(ctypes.c_void_p()), *_sizes(norm, tiling)]
        grid, block = [ceil_div(norm.rows, tiling.rows)], [tiling.lanes, tiling.rows]
        return KernelPlan(module, [module.launch("layer_norm", grid, block, [*map(pointer, range(6)), *last])])

    def _summing(self, module: Module, norm: LayerNormProblem, tiling: _Tiling) -> Plan:
        """Each block leaves two rows of sums, so there are no more blocks than run at once."""
        row_bytes = norm.width * ITEMSIZE[accumulator(norm.dtype)]
        shared_bytes = tiling.rows * row_bytes if tiling.rows > 1 else 0
        resident = module.resident_blocks("layer_norm", tiling.lanes * tiling.rows, shared_bytes)
        bands = ceil_div(norm.rows, tiling.rows)
        blocks = ceil_div(bands, ceil_div(bands, max(1, resident) * self._device.processors))
        arguments = [*map(pointer, range(6)), workspace_at(), *_sizes(norm, tiling)]
        launches = [
            module.launch("layer_norm", [blocks], [tiling.lanes, tiling.rows], arguments, shared_bytes),
            total_launch(module, [workspace_at(), pointer(6), pointer(7)], blocks, norm.width, 2 * norm.width),
        ]
        return KernelPlan(module, launches, 2 * blocks * row_bytes)


def _tilings(norm: LayerNormProblem) -> dict[str, _Tiling]:
    """Those that leave the fewest threads idle, by the candidate's name."""
    itemsize = ITEMSIZE[norm.dtype]
    width = 1 if norm.width * itemsize % 16 else 16 // itemsize
    columns, by_lanes = norm.width // width, dict[int, _Tiling]()
    for units in _UNITS:
        needed = ceil_div(columns, units)
        lanes = 1 << (needed - 1).bit_length() if needed <= _WARP else ceil_div(needed, _WARP) * _WARP
        whole_lines = units == 1 or 2 * lanes * width * itemsize >= _LINE_BYTES
        if lanes <= _MOST_THREADS and units * width <= _MOST_ELEMENTS_A_THREAD and whole_lines:
            by_lanes.setdefault(lanes, _Tiling(columns, units, lanes))
    best = sorted(by_lanes.values(), key=lambda tiling: (tiling.lanes * tiling.units, abs(tiling.units - 3)))
    return {f"t{tiling.lanes}u{tiling.units}": tiling for tiling in best[:_MOST_TILINGS]}


def _sizes(norm: LayerNormProblem, tiling: _Tiling) -> list[Argument]:
    return [constant(ctypes.c_int64(norm.rows)), constant(ctypes.c_int(tiling.columns))]


def _source(norm: LayerNormProblem, tiling: _Tiling) -> Source:
    kind = {"FORWARD": int(norm.direction == "forward"), "SUMS": int(norm.parameter_gradients)}
    return Source.of(
        "layer_norm.cu", T=norm.dtype, VECTORS=int(tiling.columns < norm.width), UNITS=tiling.units, **kind
    )
