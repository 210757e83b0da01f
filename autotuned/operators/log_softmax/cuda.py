"""Our log-softmax kernel as candidates, one for each number of blocks that share a multiprocessor."""

import ctypes
import math
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.packed import widest
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.log_softmax.problem import LogSoftmaxProblem

_SHARES = ((1, 1024), (2, 512))  # blocks on a multiprocessor, and the threads of each
_L1_RESERVE = 24 * 1024  # loads in flight occupy L1, which is what shared memory leaves over


def families(device: CudaDevice) -> Families:
    return [LogSoftmaxFamily(device)]


class _Share(NamedTuple):
    problem: LogSoftmaxProblem
    width: int
    blocks: int
    threads: int


class LogSoftmaxFamily(TiledFamily[LogSoftmaxProblem, _Share]):
    name = "log_softmax.v1"
    kind = LogSoftmaxProblem

    def tilings(self, computation: LogSoftmaxProblem) -> dict[str, _Share]:
        width = widest(computation.dtype, computation.input[-1])
        return {f"b{blocks}t{threads}": _Share(computation, width, blocks, threads) for blocks, threads in _SHARES}

    def source(self, tiling: _Share) -> Source:
        forward = int(tiling.problem.direction == "forward")
        return Source.beside(__file__, "kernel.cu", T=tiling.problem.dtype, WIDTH=tiling.width, FORWARD=forward)

    def _plan(self, module: Module, tiling: _Share) -> Plan:
        problem, width, blocks, threads = tiling
        runs, run_bytes = problem.input[-1] // width, max(4, width * ITEMSIZE[problem.dtype])
        held = min(runs, (self._device.most_shared_bytes - _L1_RESERVE) // blocks // run_bytes)
        out = len(problem.arguments)
        arguments = [*map(pointer, (0, out - 1, out)), constant(ctypes.c_int(runs)), constant(ctypes.c_int(held))]
        rows = math.prod(problem.input[:-1])
        return KernelPlan(module, [module.launch("log_softmax", [rows], [threads], arguments, held * run_bytes)])
