"""What differs between NumPy, PyTorch, CuPy and other producers of DLPack."""

import contextlib
import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from autotuned._native.table import Reader, TorchAllocator
from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import ArgumentTypeError, OutOfMemory
from autotuned.base.layout import Shape
from autotuned.core.device import Device
from autotuned.search.testbed import Lender

_dlpack_device = operator.methodcaller("__dlpack_device__")


class Framework:
    """NumPy, and the base of the others."""

    memory_errors: tuple[type[Exception], ...] = (MemoryError,)
    # Whether memory that is freed during graph capture stays reserved for the graph.
    pools_for_graphs = False

    def reader(self, tensor: Any) -> Reader:
        return Reader()

    def allocator(self, shape: Shape, strides: Shape, dtype: str, device: Device) -> Callable[[], Any]:
        if dtype == "bfloat16":
            raise ArgumentTypeError("NumPy has no bfloat16; pass all tensors as PyTorch's")
        byte_strides = [stride * ITEMSIZE[dtype] for stride in strides]
        return lambda: np.ndarray(shape, dtype, strides=byte_strides)

    def byte_allocator(self, device: Device) -> Callable[[int], Any]:
        return functools.partial(np.empty, dtype=np.uint8)

    def stream_getter(self, device: Device) -> Callable[[], int] | None:
        return None

    def stream_owner(self, device: Device) -> object:
        """What keeps the current stream alive."""
        return None

    def lender(self, device: Device) -> Lender | None:
        """Lends a search bytes from the framework's pool, which may hold all of a GPU's memory."""

        def lend(nbytes: int) -> tuple[int, object]:
            try:
                memory = self.byte_allocator(device)(nbytes)
            except self.memory_errors:
                raise OutOfMemory(f"neither the driver nor the framework has {nbytes} bytes free") from None
            return make_reader(memory).describe(memory)[0], memory

        return None if device.name == "cpu" or type(self) is Framework else lend

    def settings(self, device: Device) -> tuple[bool, bool]:
        """Whether the framework's own switches ask for deterministic kernels here, and for repeatable results."""
        return False, False

    def change_marker(self) -> Callable[[Any], None] | None:
        """What tells the framework that we have written to one of the caller's tensors."""
        return None

    def copy(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def result_wrapper(self, like: Any) -> Callable[[Any], Any] | None:
        """What makes a tensor from `allocator` one of the caller's kind."""
        return None

    def device_getter(self) -> Callable[[Any], Hashable]:
        """The cheapest function that tells tensors on different devices apart."""
        return type

    def to_numpy(self, tensor: Any) -> Any:
        """A copy on the host."""
        return np.array(tensor)

    def searching(self, device: Device) -> contextlib.AbstractContextManager[Any]:
        """Waits for the caller's stream, and puts the framework's work where a search times it: on the default one."""
        return contextlib.nullcontext()


class _Torch(Framework):
    pools_for_graphs = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self.memory_errors = (MemoryError, self._torch.OutOfMemoryError)
        names = "deterministic_algorithms", "cudnn_deterministic", "mkldnn_deterministic"
        self._switches = tuple(getattr(self._torch._C, f"_get_{name}") for name in names)

    def reader(self, tensor: Any) -> Reader:
        exchange_api = getattr(self._torch.Tensor, "__dlpack_c_exchange_api__", None)
        base, export = self._torch._C.TensorBase, self._torch.utils.dlpack.to_dlpack
        return Reader(exchange_api, export, base.is_neg, base.untyped_storage, self._switches)

    def settings(self, device: Device) -> tuple[bool, bool]:
        everywhere, on_gpu, on_cpu = (switch() for switch in self._switches)
        return everywhere or (on_cpu if device.name == "cpu" else on_gpu), everywhere or on_gpu or on_cpu

    def change_marker(self) -> Callable[[Any], None]:
        """A backward pass that has saved the tensor then raises, where it would use the new values in silence."""
        return self._torch.autograd.graph.increment_version  # type: ignore[no-any-return]

    def allocator(self, shape: Shape, strides: Shape, dtype: str, device: Device) -> Callable[[], Any]:
        arguments = shape, strides, getattr(self._torch, dtype)
        if device.name == "cpu":
            return functools.partial(self._torch._C._dynamo.guards._empty_strided_cpu, *arguments)
        return functools.partial(self._gpu_allocator(device).empty, arguments)

    def byte_allocator(self, device: Device) -> Callable[[int], Any]:
        if device.name == "cpu":
            return super().byte_allocator(device)  # PyTorch's failure there is a bare RuntimeError
        return self._gpu_allocator(device).empty_bytes

    def _gpu_allocator(self, device: Device) -> TorchAllocator:
        torch, ordinal = self._torch, device.ordinal
        elsewhere = functools.partial(torch.empty_strided, device=torch.device("cuda", ordinal))
        on_current = torch._C._dynamo.guards._empty_strided_cuda
        return TorchAllocator(on_current, elsewhere, torch._C._cuda_getDevice, ordinal, torch.uint8)

    def stream_getter(self, device: Device) -> Callable[[], int] | None:
        if device.name == "cpu":
            return None
        # What Triton and Inductor use: torch.cuda.current_stream() takes microseconds.
        return functools.partial(self._torch._C._cuda_getCurrentRawStream, device.ordinal)

    def copy(self, destination: Any, source: Any) -> None:
        if destination.requires_grad:
            destination = destination.detach()
        destination.copy_(source.detach() if source.requires_grad else source)

    def device_getter(self) -> Callable[[Any], Hashable]:
        return self._torch._C.TensorBase.get_device  # type: ignore[no-any-return]

    def to_numpy(self, tensor: Any) -> Any:
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.array((tensor.float() if narrow else tensor).numpy(force=True))

    @contextlib.contextmanager
    def searching(self, device: Device) -> Iterator[None]:
        cuda = self._torch.cuda
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._torch.profiler.record_function("autotuned::search"))
            if device.name != "cpu":
                cuda.current_stream(device.ordinal).synchronize()
                stack.enter_context(cuda.stream(cuda.default_stream(device.ordinal)))
            yield


class _CuPy(Framework):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def reader(self, tensor: Any) -> Reader:
        return Reader(export=lambda array: array.__dlpack__(stream=-1))

    def _empty(self, ordinal: int, shape: Shape, strides: Shape | None, dtype: str) -> Any:
        with self._cupy.cuda.Device(ordinal):
            memory = self._cupy.cuda.alloc(math.prod(shape) * ITEMSIZE.get(dtype, 1))
            return self._cupy.ndarray(shape, dtype, memory, strides)

    def allocator(self, shape: Shape, strides: Shape, dtype: str, device: Device) -> Callable[[], Any]:
        byte_strides = tuple(stride * ITEMSIZE[dtype] for stride in strides) if math.prod(shape) else None
        return functools.partial(self._empty, device.ordinal, shape, byte_strides, dtype)

    def byte_allocator(self, device: Device) -> Callable[[int], Any]:
        ordinal = device.ordinal
        return lambda nbytes: self._empty(ordinal, (nbytes,), None, "uint8")

    def stream_getter(self, device: Device) -> Callable[[], int]:
        ordinal = device.ordinal
        return lambda: self._cupy.cuda.get_current_stream(ordinal).ptr

    def stream_owner(self, device: Device) -> object:
        return self._cupy.cuda.get_current_stream(device.ordinal)

    def copy(self, destination: Any, source: Any) -> None:
        with destination.device:
            destination[...] = source

    def device_getter(self) -> Callable[[Any], Hashable]:
        return _dlpack_device

    def to_numpy(self, tensor: Any) -> Any:
        return tensor.get()

    @contextlib.contextmanager
    def searching(self, device: Device) -> Iterator[None]:
        self._cupy.cuda.get_current_stream(device.ordinal).synchronize()
        with self._cupy.cuda.Device(device.ordinal), self._cupy.cuda.Stream.null:
            yield


class _DriverBytes:
    """Workspace for a framework whose allocator is out of reach."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.address = device.allocate(nbytes)
        weakref.finalize(self, device.free, self.address)


class _Foreign(Framework):
    """Any other producer. On the CPU NumPy stands in for it; on a GPU it runs on the default stream."""

    def reader(self, tensor: Any) -> Reader:
        if isinstance(tensor, _DriverBytes):
            return Reader(export=lambda memory: _address_only(memory.address).__dlpack__())
        return Reader(export=_export)

    def allocator(self, shape: Shape, strides: Shape, dtype: str, device: Device) -> Callable[[], Any]:
        if device.name != "cpu":
            raise ArgumentTypeError(
                "on a GPU, tensors that are neither PyTorch's nor CuPy's must be dense, 16-byte aligned and of one "
                "layout, and need out=; or convert them with torch.from_dlpack or cupy.from_dlpack"
            )
        return super().allocator(shape, strides, dtype, device)

    def byte_allocator(self, device: Device) -> Callable[[int], Any]:
        return super().byte_allocator(device) if device.name == "cpu" else functools.partial(_DriverBytes, device)

    def copy(self, destination: Any, source: Any) -> None:
        np.from_dlpack(destination)[...] = np.from_dlpack(source)

    def result_wrapper(self, like: Any) -> Callable[[Any], Any] | None:
        return like.__array_namespace__().from_dlpack if hasattr(like, "__array_namespace__") else None

    def device_getter(self) -> Callable[[Any], Hashable]:
        return _dlpack_device


def _export(tensor: Any) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # how DLPack says to recognise a producer from before 1.0
        return tensor.__dlpack__()


def _address_only(address: int) -> Any:
    return phantom_array(address, (1,), (1,), 1)


def phantom_array(address: int, shape: Shape, byte_strides: Shape, itemsize: int) -> Any:
    """A NumPy array over any device's addresses, to reason about and never to read."""
    interface = {"data": (address, False), "shape": shape, "strides": byte_strides, "typestr": f"<u{itemsize}"}
    return np.asarray(type("Phantom", (), {"__array_interface__": interface | {"version": 3}})())


def _new_framework(kind: type) -> Framework:
    if issubclass(kind, np.ndarray):
        return Framework()
    for module, name, framework in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return framework()
    return _Foreign()


framework_of: Callable[[type], Framework] = functools.cache(_new_framework)


def make_reader(tensor: Any) -> Reader:
    return framework_of(type(tensor)).reader(tensor)
