"""What every kind of device provides: its identity, memory, a clock, and the passes that go around other kernels."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from autotuned.base.caching import cached_property
from autotuned.base.dtypes import ITEMSIZE, STORAGE, Array, decode
from autotuned.core.families import Families

_SCAN_ELEMENTS = 1 << 22


class Device(ABC):
    """Searches use stream 0, and so do the memory methods here."""

    name: str  # "cpu", "cuda:0" or "rocm:0"
    identity: str  # of the physical device, the same in every process of the machine
    library: str  # the vendor's main library and its version
    alignment: int = 16  # bytes that plans may assume of every pointer; 0 for the element's own
    missing_dtypes: Sequence[str] = ()  # those that it has no kernel for, in any operator
    l2_bytes: int = 0  # where it is known
    builds_in_background = False  # whether listing and building candidates leave the device and the job's cores alone
    capture_query = 0  # the address of the C function behind `is_capturing`, for the native hook
    policy_variable: str | None = None  # the vendor's own environment variable for the tuning policy

    @property
    @abstractmethod
    def model(self) -> str:
        """All that the key says of the hardware."""

    @property
    @abstractmethod
    def passes(self) -> Families:
        """The families for copies, sums and epilogues, which no operator owns and no search times by themselves."""

    @cached_property
    def families_by_operator(self) -> dict[object, Families]:
        """Kept here, so that a forked child drops them with the device."""
        return {}

    @property
    def limits_threads(self) -> bool:
        """Whether using it now would cut the OpenMP that it shares with the program to one thread."""
        return False

    @property
    def platform(self) -> str:
        return self.name.partition(":")[0]

    @property
    def ordinal(self) -> int:
        return int(self.name.partition(":")[2] or 0)

    def describe(self) -> dict[str, str]:
        """Lines for `autotuned doctor`: each library's path and version, and whatever is missing."""
        return {}

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """The address of memory straight from the driver, aligned for a workspace; raises OutOfMemory."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Between any of host and device; host memory may be used again on return."""

    @abstractmethod
    def fill(self, address: int, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for stream 0 alone, as another may be capturing a graph. Raises DeviceLost after a sticky error."""

    @abstractmethod
    def time(self, runs: Sequence[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        """For each of `runs` in turn, microseconds a call over `calls` calls: on the device, and added on the host."""

    def waiting_s(self) -> float:
        """A clock that runs while this process's work waits for the device, because others are using it."""
        return 0.0

    def needs_whole_chip(self, run: Callable[[], object], time_us: float) -> bool:
        """Whether `run`, which alone takes `time_us`, waits until a kernel on another stream has left the device."""
        return False

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` is being recorded into a graph."""
        return False

    def outside_capture(self) -> contextlib.AbstractContextManager[None]:
        """Lets this thread load plans, which may allocate, without spoiling a capture that is under way."""
        return contextlib.nullcontext()

    def read(self, address: int, dtype: str, count: int) -> Array:
        """`count` elements of a NumPy dtype, on the host."""
        host = np.empty(count, dtype)
        self.copy(host.ctypes.data, address, host.nbytes)
        return host

    def count_nonfinite(self, address: int, dtype: str, count: int) -> int:
        found = 0
        for start in range(0, count, _SCAN_ELEMENTS):
            part = self.read(address + start * ITEMSIZE[dtype], STORAGE[dtype], min(_SCAN_ELEMENTS, count - start))
            found += part.size - int(np.count_nonzero(np.isfinite(decode(part, dtype))))
        return found

    def gather(self, address: int, dtype: str, offsets: Array) -> Array:
        """The stored elements at a flat list of offsets."""
        picked = np.empty(len(offsets), STORAGE[dtype])
        for index, offset in enumerate(offsets.tolist()):
            self.copy(picked.ctypes.data + index * picked.itemsize, address + offset * picked.itemsize, picked.itemsize)
        return picked


def host_array(address: int, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A NumPy view, in the storage type, of dense host memory that someone else keeps alive."""
    itemsize = ITEMSIZE[dtype]
    memory = (ctypes.c_char * (int(np.prod(shape)) * itemsize)).from_address(address)
    return np.ndarray(shape, STORAGE[dtype], memoryview(memory), strides=[stride * itemsize for stride in strides])
