"""An NVIDIA GPU."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from autotuned._native import nvrtc
from autotuned._native.cuda import Context
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import Array
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.device import Device
from autotuned.core.families import Families
from autotuned.devices.cuda import abi, libraries, probes
from autotuned.devices.cuda.cublaslt.library import cublaslt_library, cublaslt_version
from autotuned.devices.cuda.cudnn.session import Session, cudnn_library, cudnn_version
from autotuned.devices.cuda.kernels.finish import FinishFamily
from autotuned.devices.cuda.kernels.rearrange.family import CopyFamily, TotalFamily
from autotuned.devices.cuda.modules import Modules
from autotuned.devices.cuda.probes import Probes

_log = logging.getLogger("autotuned")

_TURING = (7, 5)


def device_count() -> int:
    return libraries.driver().device_count()


def open_device(ordinal: int) -> Device:
    return CudaDevice(ordinal)


class CudaDevice(Device):
    """Makes no context until one is needed, so that listing the GPUs takes no memory on them."""

    builds_in_background = True

    def __init__(self, ordinal: int) -> None:
        self._driver = libraries.driver()
        self.name = f"cuda:{ordinal}"
        self.identity = f"cuda:{self._driver.uuid(ordinal)}"
        self.library = f"cudnn {cudnn_version()}"
        major, minor, self.processors, self.l2_bytes, self.most_shared_bytes = (
            self._driver.attribute(ordinal, attribute)
            for attribute in (
                abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                abi.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                abi.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                abi.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )
        )
        self.architecture = f"sm_{major}{minor}"
        self._capability, self._events_lock = (major, minor), threading.Lock()
        self.has_tensor_cores = major >= 8  # for every dtype but float64

    @cached_property
    def model(self) -> str:
        return f"{self._driver.name(self.ordinal)}, {self.architecture}, {self.processors} SMs"

    @cached_property
    def cuda_release(self) -> int:
        """The latest major version of CUDA whose code the driver loads."""
        return self._driver.version() // 1000

    @cached_property
    def context(self) -> Context:
        return Context(self._driver, self.ordinal)

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.context, self.architecture)

    @cached_property
    def cudnn(self) -> Session:
        return Session(self.context)

    @cached_property
    def passes(self) -> Families:
        return [FinishFamily(self), CopyFamily(self), TotalFamily(self)]

    @cached_property
    def _probes(self) -> Probes | None:
        """None where our kernels can't be built. The vendors' candidates are then searched without their help."""
        try:
            self.modules.load(probes.SOURCE, {})
        except (OutOfMemory, DeviceLost):
            raise
        except BackendError as error:
            _log.warning("only the vendors' kernels are searched on %s: %s", self.name, error)
            return None
        return Probes(self.context, self.modules, self.processors, self.most_shared_bytes)

    @cached_property
    def _events(self) -> tuple[int, int]:
        return self.context.create_event(), self.context.create_event()

    def describe(self) -> dict[str, str]:
        major, minor = divmod(self._driver.version() // 10, 100)
        lines = {"driver": f"CUDA {major}.{minor}", "cuDNN": f"{cudnn_version()} at {cudnn_library().path}"}
        if self._capability < _TURING and int(cudnn_version().split(".")[1]) >= 11:
            lines["cuDNN"] = (
                f"missing for {self.architecture}, which 9.11 and later have dropped: this is {lines['cuDNN']}; "
                "install 'nvidia-cudnn-cu12<9.11', or a build of PyTorch that has it"
            )
        try:
            compiler, target = libraries.compiler(), libraries.compiler_target(self.architecture)
            version = nvrtc.version(compiler)
            lines["NVRTC"] = f"{version} at {compiler.path}"
            if int(version.split(".")[0]) > major:
                raise BackendError(f"the driver can't load what NVRTC {version} makes; install the extra cu{major}")
            if target != self.architecture:
                lines["NVRTC"] += f"; it is older than {self.architecture}, so the driver translates PTX for {target}"
        except BackendError as error:
            lines["NVRTC"] = f"missing, so only the vendors' kernels are searched: {error}"
        try:
            lines["cuBLASLt"] = f"{cublaslt_version()} at {cublaslt_library().path}"
        except BackendError as error:
            lines["cuBLASLt"] = f"missing, so there is no matmul: {error}"
        return lines

    def free_memory(self) -> int:
        return self.context.free_memory()

    def allocate(self, nbytes: int) -> int:
        return self.context.allocate(nbytes)

    def free(self, address: int) -> None:
        self.context.free(address)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self.context.copy(destination, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        self.context.fill(address, byte, nbytes)

    def synchronize(self) -> None:
        self.context.synchronize()

    def time(self, runs: Sequence[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        if self._probes:
            return self._probes.time(runs, calls)
        # The gaps between launches count here, which only blurs the ranking of kernels that are shorter than a launch.
        context, times = self.context, []
        with self._events_lock:
            start, end = self._events
            for run in runs:
                context.record_event(start)
                began = time.perf_counter()
                for _ in range(calls):
                    run()
                host_us = (time.perf_counter() - began) * 1e6
                context.record_event(end)
                context.synchronize()
                times.append((context.elapsed_us(start, end) / calls, host_us / calls))
        return times

    @property
    def capture_query(self) -> int:  # type: ignore[override]
        return self.context.capture_query

    def is_capturing(self, stream: int) -> bool:
        return self.context.is_capturing(stream)

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[None]:
        mode = self._driver.exchange_capture_mode(abi.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            self._driver.exchange_capture_mode(mode)

    def needs_whole_chip(self, run: Callable[[], object], time_us: float) -> bool:
        return self._probes is not None and self._probes.needs_whole_chip(run, time_us)

    def count_nonfinite(self, address: int, dtype: str, count: int) -> int:
        return (self._probes.count_nonfinite if self._probes else super().count_nonfinite)(address, dtype, count)

    def gather(self, address: int, dtype: str, offsets: Array) -> Array:
        return (self._probes.gather if self._probes else super().gather)(address, dtype, offsets)
