"""The CPU as a device."""

import ctypes
import time
from collections.abc import Callable, Sequence

import numpy as np

from autotuned.base import settings
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import Array
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.device import Device, host_array
from autotuned.core.epilogue import Finish
from autotuned.core.families import Families
from autotuned.core.plan import WORKSPACE_ALIGNMENT, Kind
from autotuned.core.rearrange import Rearrange, Total
from autotuned.devices.cpu import host
from autotuned.devices.cpu.numpy.epilogue import finish
from autotuned.devices.cpu.numpy.family import Kernel, NumpyFamily
from autotuned.devices.cpu.numpy.rearrange import rearrange, total
from autotuned.devices.cpu.onednn import library
from autotuned.devices.cpu.onednn.epilogue import FinishOperation
from autotuned.devices.cpu.onednn.family import OnednnFamily
from autotuned.devices.cpu.onednn.operation import Operation

_SCAN_ELEMENTS = 1 << 18
_EXPONENT_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}


class CpuDevice(Device):
    name = "cpu"
    identity = "cpu"
    alignment = 0

    def __init__(self) -> None:
        self._allocations: dict[int, Array] = {}
        self.onednn: library.Onednn | None = None
        try:
            self.onednn = onednn = library.load()
        except BackendError as error:
            if settings.get(library.VARIABLE):
                raise
            self.library, self._onednn_status = f"NumPy {np.__version__}", str(error)
        else:
            self.library, self._onednn_status = f"oneDNN {onednn.version}", f"{onednn.version} at {onednn.path}"

    @property
    def model(self) -> str:
        if self.onednn:
            return f"{host.processor()}, {self.onednn.instruction_set}, threads={self.onednn.threads()}"
        return f"{host.processor()}, {host.instruction_set()}, threads={host.processors()}"

    @property
    def limits_threads(self) -> bool:
        return bool(self.onednn and self.onednn.limits_threads)

    @cached_property
    def passes(self) -> Families:
        finishes = self.onednn_then_numpy(Finish, FinishOperation, finish)
        return [*finishes, NumpyFamily(Rearrange, rearrange), NumpyFamily(Total, total)]

    def onednn_then_numpy(
        self,
        kind: type[Kind],
        operation: Callable[[Kind], Operation],
        kernel: Kernel[Kind],
        numpy_competes: bool = False,
    ) -> Families:
        """The CPU's families for one kind of computation. oneDNN is faster at all that it has, except BLAS."""
        numpy = NumpyFamily(kind, kernel, last_resort=bool(self.onednn) and not numpy_competes)
        return [OnednnFamily(self.onednn, kind, operation), numpy] if self.onednn else [numpy]

    def describe(self) -> dict[str, str]:
        return {"oneDNN": self._onednn_status, "NumPy": np.__version__}

    def free_memory(self) -> int:
        return host.free_memory()

    def allocate(self, nbytes: int) -> int:
        try:
            memory = np.empty(nbytes + WORKSPACE_ALIGNMENT, np.uint8)
        except MemoryError:
            raise OutOfMemory(f"the CPU could not allocate {nbytes} bytes") from None
        address: int = memory.ctypes.data + -memory.ctypes.data % WORKSPACE_ALIGNMENT
        self._allocations[address] = memory
        return address

    def free(self, address: int) -> None:
        del self._allocations[address]

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def synchronize(self) -> None:
        """Plans on the CPU have finished when they return."""

    def time(self, runs: Sequence[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        times = []
        for run in runs:
            start = time.perf_counter_ns()
            for _ in range(calls):
                run()
            times.append(((time.perf_counter_ns() - start) / 1000 / calls, 0.0))
        return times

    def waiting_s(self) -> float:
        return host.waiting_s()

    def count_nonfinite(self, address: int, dtype: str, count: int) -> int:
        stored = host_array(address, dtype, (count,), (1,))
        parts = (stored[start : start + _SCAN_ELEMENTS] for start in range(0, count, _SCAN_ELEMENTS))
        if dtype in _EXPONENT_BITS:
            return sum(int(np.count_nonzero(part.view(np.uint16) & 0x7FFF >= _EXPONENT_BITS[dtype])) for part in parts)
        return count - sum(int(np.count_nonzero(np.isfinite(part))) for part in parts)

    def gather(self, address: int, dtype: str, offsets: Array) -> Array:
        return host_array(address, dtype, (int(offsets.max(initial=0)) + 1,), (1,)).take(offsets)


def device_count() -> int:
    return 1


def open_device(ordinal: int) -> Device:
    return CpuDevice()
