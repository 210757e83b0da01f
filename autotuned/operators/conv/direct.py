"""Any convolution without an epilogue, slowly and with no workspace."""

import ctypes
import math

from autotuned.base.layout import Shape, ceil_div
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.plan import Plan
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.conv.convolution import Convolution

# As in direct.cu.
_THREADS, _RANK = 256, 3
_MOST_BLOCKS_A_PROCESSOR = 64


class DirectFamily(TiledFamily[Convolution, Convolution]):
    name = "direct.v1"
    kind = Convolution

    def _can_compute(self, conv: Convolution) -> bool:
        return not conv.epilogue

    def tilings(self, computation: Convolution) -> dict[str, Convolution]:
        return {"loops": computation}

    def _is_last_resort(self, tiling: Convolution) -> bool:
        return True

    def source(self, tiling: Convolution) -> Source:
        return Source.beside(__file__, "direct.cu", T=tiling.dtype)

    def _plan(self, module: Module, conv: Convolution) -> Plan:
        if conv.direction == "backward_weight":
            blocks = math.prod(conv.w)
        else:
            blocks = ceil_div(math.prod(conv.y if conv.direction == "forward" else conv.x), _THREADS)
        grid = [min(blocks, _MOST_BLOCKS_A_PROCESSOR * self._device.processors)]
        geometry = _geometry(conv)
        arguments = [*map(pointer, (FIRST, SECOND, OUT)), constant((ctypes.c_int64 * len(geometry))(*geometry))]
        return KernelPlan(module, [module.launch(conv.direction, grid, [_THREADS], arguments)])


def _geometry(conv: Convolution) -> Shape:
    """The fields of direct.cu's Geometry."""
    ones, zeros = (1,) * (_RANK - conv.rank), (0,) * (_RANK - conv.rank)
    tensors = [number for shape in (conv.x, conv.w, conv.y) for number in (*shape, *ones, *conv.strides(shape), *ones)]
    return (*tensors, *conv.stride, *ones, *conv.padding, *zeros, *conv.dilation, *ones, conv.w[0] // conv.groups)
