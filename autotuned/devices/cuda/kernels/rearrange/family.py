"""Our one kernel for a copy, and our one for a sum."""

from autotuned.core.plan import Plan
from autotuned.core.rearrange import DESTINATION, SOURCE, Rearrange, Total
from autotuned.devices.cuda.kernels.rearrange.tiling import Tiling, tiling_for
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily

_TENSORS = [pointer(SOURCE), pointer(DESTINATION)]


class CopyFamily(TiledFamily[Rearrange, Tiling]):
    name = "rearrange.v1"
    kind = Rearrange

    def tilings(self, computation: Rearrange) -> dict[str, Tiling]:
        tiling = tiling_for(computation, self._device.processors)
        return {"tiled": tiling} if tiling else {}

    def source(self, tiling: Tiling) -> Source:
        return tiling.source

    def _plan(self, module: Module, tiling: Tiling) -> Plan:
        arguments = [*_TENSORS, constant(tiling.geometry())]
        launch = module.launch("rearrange", [tiling.blocks], tiling.block, arguments, tiling.shared_bytes)
        return KernelPlan(module, [launch])


class TotalFamily(TiledFamily[Total, Total]):
    name = "total.v1"
    kind = Total

    def tilings(self, computation: Total) -> dict[str, Total]:
        return {"tiled": computation}

    def source(self, tiling: Total) -> Source:
        return Source.beside(__file__, "total.cu", T=tiling.dtype)

    def _plan(self, module: Module, total: Total) -> Plan:
        return KernelPlan(module, [total_launch(module, _TENSORS, total.parts, total.size, total.pitch)])
