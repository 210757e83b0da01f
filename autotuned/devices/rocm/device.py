"""An AMD GPU as a device."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from autotuned._native.hip import Runtime
from autotuned.base.errors import BackendError
from autotuned.core.device import Device
from autotuned.core.families import Families
from autotuned.devices.rocm.libraries import load_hip, load_miopen
from autotuned.devices.rocm.miopen.family import MiopenFinish
from autotuned.devices.rocm.miopen.library import Miopen

# Longer than the host takes to queue a plan of several launches.
_STALL_US_A_CALL = 250


class RocmDevice(Device):
    missing_dtypes = ("float64",)
    policy_variable = "MIOPEN_FIND_ENFORCE"

    def __init__(self, ordinal: int) -> None:
        hip = load_hip()
        self.hip = Runtime(hip)
        self.name = f"rocm:{ordinal}"
        major, minor = self.hip.version()
        if major < 6:
            raise BackendError(f"HIP at {hip.path} is version {major}.{minor}; install ROCm 6 or later")
        self._hip_line = f"{major}.{minor} at {hip.path}"
        self.miopen = Miopen(load_miopen(), self)
        self._model = "{}, {}, {} compute units".format(*self.hip.properties(ordinal))
        self.identity = f"rocm:{self.hip.bus_id(ordinal)}"
        # MIOpen keeps its number over several ROCm releases, whose compilers differ.
        self.library = f"MIOpen {self.miopen.version_text}, HIP {major}.{minor}"

    @property
    def model(self) -> str:
        return self._model

    @property
    def passes(self) -> Families:
        return [MiopenFinish(self.miopen)]

    def describe(self) -> dict[str, str]:
        return {"HIP": self._hip_line, **self.miopen.describe()}

    @contextmanager
    def current(self) -> Iterator[Runtime]:
        """HIP, with this device selected; the thread gets its own back afterwards."""
        previous = self.hip.switch_device(self.ordinal)
        try:
            yield self.hip
        finally:
            if previous != self.ordinal:
                self.hip.switch_device(previous)

    def free_memory(self) -> int:
        with self.current() as hip:
            return hip.free_memory()

    def allocate(self, nbytes: int) -> int:
        with self.current() as hip:
            return hip.allocate(max(nbytes, 1))

    def free(self, address: int) -> None:
        with self.current() as hip:
            hip.free(address)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        with self.current() as hip:
            hip.copy(destination, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        with self.current() as hip:
            hip.fill_bytes(address, byte, nbytes, 0)

    def synchronize(self) -> None:
        with self.current() as hip:
            hip.synchronize_null_stream()

    def is_capturing(self, stream: int) -> bool:
        with self.current() as hip:
            return hip.is_capturing(stream)

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        mode = self.hip.relax_capture()
        try:
            yield
        finally:
            self.hip.switch_capture_mode(mode)

    def time(self, runs: Sequence[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        times = []
        with self.current() as hip, ExitStack() as events:
            start, stop = hip.create_event(), hip.create_event()
            for event in (start, stop):
                events.callback(hip.destroy_event, event)
            for run in runs:
                # The stream waits until all the calls are queued, so that the gaps between launches don't count.
                hip.stall(calls * _STALL_US_A_CALL)
                hip.record(start)
                began = time.perf_counter_ns()
                for _ in range(calls):
                    run()
                host_us = (time.perf_counter_ns() - began) / 1000 / calls
                hip.record(stop)
                hip.synchronize_null_stream()
                times.append((hip.elapsed_us(start, stop) / calls, host_us))
        return times


def device_count() -> int:
    return Runtime(load_hip()).device_count()


def open_device(ordinal: int) -> Device:
    return RocmDevice(ordinal)
