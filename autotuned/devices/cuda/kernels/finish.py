"""An epilogue as a kernel of its own."""

import ctypes
import math

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import ceil_div
from autotuned.core.epilogue import BIAS, OUT, SIDE_INPUT, Finish
from autotuned.core.plan import Plan
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, scalar
from autotuned.devices.cuda.tiled_family import TiledFamily

# As in finish.cu.
_THREADS, _BYTES_A_THREAD = 256, 64
_ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "elu")


class _Layout(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int64), ("plane", Divisor), ("channels", Divisor))


class FinishFamily(TiledFamily[Finish, Finish]):
    name = "finish.v1"
    kind = Finish

    def tilings(self, computation: Finish) -> dict[str, Finish]:
        return {"flat": computation}

    def source(self, tiling: Finish) -> Source:
        return Source.beside(__file__, "finish.cu", T=tiling.dtype)

    def _plan(self, module: Module, finish: Finish) -> Plan:
        size, plane = math.prod(finish.shape), 1 if finish.channels_last else math.prod(finish.shape[2:])
        arguments = [
            *map(pointer, (OUT, BIAS, SIDE_INPUT)),
            constant(_Layout(size, Divisor(plane), Divisor(finish.shape[1]))),
            constant(ctypes.c_int(_ACTIVATIONS.index(finish.epilogue.activation))),
            *map(scalar, range(3)),
        ]
        blocks = ceil_div(size * ITEMSIZE[finish.dtype], _THREADS * _BYTES_A_THREAD)
        return KernelPlan(module, [module.launch("finish", [blocks], [_THREADS], arguments)])
