"""Our one kernel for a copy, and our one for a sum."""

from typing import TYPE_CHECKING

from autotuned.backends.cuda.kernels.rearrange.tiling import tiling_for
from autotuned.backends.cuda.kernels.total import total_launch
from autotuned.backends.cuda.modules import KernelPlan, Source, constant, pointer
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.problem import Computation
from autotuned.ops.rearrange import DESTINATION, SOURCE, Rearrange, Total

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_DETAIL = "tiled"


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
            launch = total_launch(module, tensors, step.parts, step.size, step.pitch)
        else:
            assert isinstance(step, Rearrange)
            tiling = tiling_for(step, self._device.processors)
            assert tiling
            arguments = [*tensors, constant(tiling.geometry())]
            launch = module.launch("rearrange", [tiling.blocks], tiling.block, arguments, tiling.shared_bytes)
        return KernelPlan(module, [launch])

    def _source(self, step: Computation) -> Source | None:
        if isinstance(step, Total):
            return Source("rearrange/total.cu", (("T", step.dtype),), any_edition=True)
        tiling = tiling_for(step, self._device.processors) if isinstance(step, Rearrange) else None
        return tiling.source if tiling else None
