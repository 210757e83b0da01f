"""Our one kernel for a copy, and our one for a sum."""

import ctypes
from typing import TYPE_CHECKING

from autotuned.backends.cuda.kernels.rearrange.tiling import tiling_for
from autotuned.backends.cuda.modules import KernelPlan, Source, constant, pointer
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.layout import ceil_div
from autotuned.ops.problem import Computation
from autotuned.ops.rearrange import DESTINATION, SOURCE, Rearrange, Total

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_DETAIL = "tiled"
# As in total.cu.
_LANES, _MOST_ROWS = 32, 32
_PARTS_A_THREAD, _LEAST_THREADS = 8, 256


class RearrangeFamily(Family):
    name = "rearrange.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        source = self._source(task.computation)
        return [Candidate(_DETAIL, compiles=not self._device.modules.is_loaded(source))] if source else []

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        step = task.computation
        if detail != _DETAIL or not (source := self._source(step)):
            raise BackendError(f"there is no copy kernel {detail!r} for {step}")
        module, tensors = self._device.modules.load(source, artifacts), [pointer(SOURCE), pointer(DESTINATION)]
        if isinstance(step, Total):
            rows = min(ceil_div(step.parts, _PARTS_A_THREAD), _MOST_ROWS)
            lanes = _LANES * max(1, _LEAST_THREADS // (_LANES * rows))
            sizes = [constant(ctypes.c_int64(size)) for size in (step.parts, step.size, step.pitch)]
            launch = module.launch("total", [ceil_div(step.size, lanes)], [lanes, rows], [*tensors, *sizes])
        else:
            assert isinstance(step, Rearrange)
            tiling = tiling_for(step, self._device.processors)
            assert tiling
            arguments = [*tensors, constant(tiling.geometry())]
            launch = module.launch("rearrange", [tiling.blocks], tiling.block, arguments, tiling.shared_bytes)
        return KernelPlan(module, [launch])

    def _source(self, step: Computation) -> Source | None:
        if isinstance(step, Total):
            return Source.of("rearrange/total.cu", T=step.dtype)
        tiling = tiling_for(step, self._device.processors) if isinstance(step, Rearrange) else None
        return tiling.source if tiling else None
