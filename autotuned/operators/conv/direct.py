"""Any convolution without an epilogue, slowly and with no workspace. Its kernels also repair a rewrite's results."""

import ctypes
import math

from autotuned.base.layout import Shape, ceil_div
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.plan import Plan
from autotuned.devices.cuda.modules import Argument, KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites.repair import FLAGS, Notice, Repair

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
        return _source(tiling.dtype)

    def _plan(self, module: Module, conv: Convolution) -> Plan:
        return _plan(module, conv, constant(ctypes.c_void_p()), _MOST_BLOCKS_A_PROCESSOR * self._device.processors)


class NoticeFamily(TiledFamily[Notice, Notice]):
    name = "notice.v1"
    kind = Notice

    def tilings(self, computation: Notice) -> dict[str, Notice]:
        return {"flat": computation}

    def source(self, tiling: Notice) -> Source:
        return _source(tiling.dtype)

    def _plan(self, module: Module, notice: Notice) -> Plan:
        arguments = [pointer(0), pointer(1), constant(ctypes.c_int64(notice.size))]
        return KernelPlan(module, [module.launch("notice", [FLAGS], [2 * _THREADS], arguments)])


class RepairFamily(TiledFamily[Repair, Convolution]):
    name = "repair.v1"
    kind = Repair

    def tilings(self, computation: Repair) -> dict[str, Convolution]:
        return {"loops": computation.conv}

    def source(self, tiling: Convolution) -> Source:
        return _source(tiling.dtype)

    def _plan(self, module: Module, conv: Convolution) -> Plan:
        """Its blocks nearly always leave at once, so there are only as many as start together."""
        return _plan(module, conv, pointer(3), 2 * self._device.processors)


def _source(dtype: str) -> Source:
    return Source.beside(__file__, "direct.cu", T=dtype, FLAGS=FLAGS)


def _plan(module: Module, conv: Convolution, flags: Argument, most_blocks: int) -> Plan:
    if conv.direction == "backward_weight":
        blocks = math.prod(conv.w)
    else:
        blocks = ceil_div(math.prod(conv.y if conv.direction == "forward" else conv.x), _THREADS)
    geometry = _geometry(conv)
    arguments = [*map(pointer, (FIRST, SECOND, OUT)), flags, constant((ctypes.c_int64 * len(geometry))(*geometry))]
    return KernelPlan(module, [module.launch(conv.direction, [min(blocks, most_blocks)], [_THREADS], arguments)])


def _geometry(conv: Convolution) -> Shape:
    """The fields of direct.cu's Geometry."""
    ones, zeros = (1,) * (_RANK - conv.rank), (0,) * (_RANK - conv.rank)
    tensors = [number for shape in (conv.x, conv.w, conv.y) for number in (*shape, *ones, *conv.strides(shape), *ones)]
    return (*tensors, *conv.stride, *ones, *conv.padding, *zeros, *conv.dilation, *ones, conv.w[0] // conv.groups)
