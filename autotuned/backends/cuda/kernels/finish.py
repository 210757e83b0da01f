"""A convolution's epilogue as a kernel of its own."""

import ctypes
import math
from typing import TYPE_CHECKING

from autotuned.backends.cuda.kernels.divisor import Divisor
from autotuned.backends.cuda.modules import KernelPlan, Source, constant, pointer, scalar
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.convolution import BIAS, OUT, SIDE_INPUT
from autotuned.ops.dtypes import ITEMSIZE
from autotuned.ops.finish import Finish
from autotuned.ops.layout import ceil_div

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_DETAIL = "flat"
# As in finish.cu.
_THREADS, _BYTES_A_THREAD = 256, 64
_ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "elu")


class _Layout(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int64), ("plane", Divisor), ("channels", Divisor))


class FinishFamily(Family):
    name = "finish.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        if not isinstance(task.computation, Finish):
            return []
        return [Candidate(_DETAIL, compiles=not self._device.modules.is_loaded(_source(task.computation)))]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        finish = task.computation
        if detail != _DETAIL or not isinstance(finish, Finish):
            raise BackendError(f"there is no epilogue kernel {detail!r} for {finish}")
        size, plane = math.prod(finish.shape), 1 if finish.channels_last else math.prod(finish.shape[2:])
        arguments = [
            *map(pointer, (OUT, BIAS, SIDE_INPUT)),
            constant(_Layout(size, Divisor(plane), Divisor(finish.shape[1]))),
            constant(ctypes.c_int(_ACTIVATIONS.index(finish.epilogue.activation))),
            *map(scalar, range(3)),
        ]
        blocks = ceil_div(size * ITEMSIZE[finish.dtype], _THREADS * _BYTES_A_THREAD)
        module = self._device.modules.load(_source(finish), artifacts)
        return KernelPlan(module, [module.launch("finish", [blocks], [_THREADS], arguments)])


def _source(finish: Finish) -> Source:
    return Source.of("finish.cu", T=finish.dtype)
