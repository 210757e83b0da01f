"""Any convolution without an epilogue, slowly and with no workspace."""

import ctypes
import math
from typing import TYPE_CHECKING

from autotuned.backends.cuda.modules import KernelPlan, Source, constant, pointer
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.convolution import FIRST, OUT, SECOND, Convolution
from autotuned.ops.layout import Shape, ceil_div

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_DETAIL = "loops"
# As in direct.cu.
_THREADS, _RANK = 256, 3
_MOST_BLOCKS_A_PROCESSOR = 64


class DirectFamily(Family):
    name = "direct.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        conv = task.computation
        if not isinstance(conv, Convolution) or conv.epilogue:
            return []
        return [Candidate(_DETAIL, compiles=True, last_resort=True)]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        conv = task.computation
        if detail != _DETAIL or not isinstance(conv, Convolution) or conv.epilogue:
            raise BackendError(f"there is no direct kernel {detail!r} for {conv}")
        if conv.direction == "backward_weight":
            blocks = math.prod(conv.w)
        else:
            blocks = ceil_div(math.prod(conv.y if conv.direction == "forward" else conv.x), _THREADS)
        grid = [min(blocks, _MOST_BLOCKS_A_PROCESSOR * self._device.processors)]
        geometry = _geometry(conv)
        arguments = [*map(pointer, (FIRST, SECOND, OUT)), constant((ctypes.c_int64 * len(geometry))(*geometry))]
        module = self._device.modules.load(Source.of("direct.cu", T=conv.dtype), artifacts)
        return KernelPlan(module, [module.launch(conv.direction, grid, [_THREADS], arguments)])


def _geometry(conv: Convolution) -> Shape:
    """The fields of direct.cu's Geometry."""
    ones, zeros = (1,) * (_RANK - conv.rank), (0,) * (_RANK - conv.rank)
    tensors = [number for shape in (conv.x, conv.w, conv.y) for number in (*shape, *ones, *conv.strides(shape), *ones)]
    return (*tensors, *conv.stride, *ones, *conv.padding, *zeros, *conv.dilation, *ones, conv.w[0] // conv.groups)
