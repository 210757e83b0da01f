"""The bytes behind each framework's arrays, from which copies with the same strides and overlaps are made."""

import copy
import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotuned.runtime.tensors.frameworks import framework_of, phantom_array


class Span(NamedTuple):
    """The addresses from an array's lowest byte to just past its highest."""

    device: int  # a GPU's ordinal, or -1 for the host
    start: int
    stop: int


def _span(device: int, address: int, shape: Any, byte_strides: Any, itemsize: int) -> Span:
    reaches = [(size - 1) * stride for size, stride in zip(shape, byte_strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return Span(device, address + below, address + above + itemsize)


class Memory(ABC):
    """`raw` stands for a flat uint8 array of the framework's over one span."""

    @abstractmethod
    def span(self, array: Any) -> Span | None:
        """None if the array is empty, or is more than strided bytes. Such a one is cloned by itself."""

    @abstractmethod
    def raw(self, array: Any, span: Span) -> Any: ...

    @abstractmethod
    def allocate(self, nbytes: int, like: Any) -> Any: ...

    @abstractmethod
    def adopt(self, values: Any, like: Any) -> Any:
        """`values` as the framework's array on the device of `like`. They are shared if they are there already."""

    @abstractmethod
    def view(self, raw: Any, like: Any, span: Span) -> Any:
        """A plain, writable array over `raw`, laid out as `like` is over its `span`."""

    def dress(self, view: Any, like: Any) -> Any:
        """`view` with the class and the flags of `like`."""
        return view

    def attributes(self, array: Any) -> dict[str, Any]:
        """What the array carries besides its values, such as a mask or a gradient."""
        return dict(getattr(array, "__dict__", {})) if self.span(array) else {}

    def clone(self, array: Any) -> Any:
        return copy.deepcopy(array)

    def was_written(self, clone: Any, original: Any) -> bool:
        to_numpy = framework_of(type(original)).to_numpy
        return bool(to_numpy(clone).tobytes() != to_numpy(original).tobytes())


class _NumPy(Memory):
    """Also stands for producers that we don't know, whose arrays have no span."""

    def span(self, array: Any) -> Span | None:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.nbytes:
            return None
        return _span(-1, array.ctypes.data, array.shape, array.strides, array.itemsize)

    def raw(self, array: Any, span: Span) -> Any:
        return phantom_array(span.start, (span.stop - span.start,), (1,), 1)

    def allocate(self, nbytes: int, like: Any) -> Any:
        return np.empty(nbytes, np.uint8)

    def adopt(self, values: Any, like: Any) -> Any:
        return np.asarray(values)

    def view(self, raw: Any, like: Any, span: Span) -> Any:
        return np.ndarray(like.shape, like.dtype, raw, like.ctypes.data - span.start, like.strides)

    def dress(self, view: Any, like: Any) -> Any:
        view.flags.writeable = like.flags.writeable
        return view.view(type(like))


class _Torch(Memory):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def span(self, array: Any) -> Span | None:
        torch, itemsize = self._torch, array.element_size()
        is_wrapper = type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if is_wrapper or array.layout != torch.strided or array.is_quantized or array.is_nested or not array.numel():
            return None
        strides = [stride * itemsize for stride in array.stride()]
        return _span(array.get_device(), array.data_ptr(), array.shape, strides, itemsize)

    def raw(self, array: Any, span: Span) -> Any:
        storage, offset = array.untyped_storage(), array.storage_offset() * array.element_size()
        if offset + span.stop - span.start > storage.nbytes():  # set_ would grow the caller's storage
            raise ValueError("a tensor's storage has been freed")
        return self.allocate(0, array).set_(storage, offset, (span.stop - span.start,))

    def allocate(self, nbytes: int, like: Any) -> Any:
        return self._torch.empty(nbytes, dtype=self._torch.uint8, device=like.device)

    def adopt(self, values: Any, like: Any) -> Any:
        return self._torch.as_tensor(values, device=like.device)

    def view(self, raw: Any, like: Any, span: Span) -> Any:
        flat = raw.view(like.dtype)
        return flat.new_empty(0).set_(flat.untyped_storage(), flat.storage_offset(), like.shape, like.stride())

    def dress(self, view: Any, like: Any) -> Any:
        torch = self._torch
        torch._C._set_conj(view, like.is_conj())
        torch._C._set_neg(view, like.is_neg())
        if like.is_leaf or not torch.is_grad_enabled():
            return torch.Tensor._make_subclass(type(like), view, like.requires_grad)
        # Autograd forbids writing to a leaf, so the copy of an intermediate result has to be one too.
        result = torch.Tensor._make_subclass(type(like), view, True).clone()
        result.data = view
        return result

    def attributes(self, array: Any) -> dict[str, Any]:
        has_grad = array.is_leaf and array.grad is not None
        return super().attributes(array) | ({"grad": array.grad} if has_grad else {})

    def clone(self, array: Any) -> Any:
        with self._torch.inference_mode(False):  # or it would have no version counter
            clone = array.detach().clone()
        clone.autotuned_version = clone._version
        return clone

    def was_written(self, clone: Any, original: Any) -> bool:
        return bool(clone._version != clone.autotuned_version)


class _CuPy(Memory):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def span(self, array: Any) -> Span | None:
        if not array.size:
            return None
        return _span(array.device.id, array.data.ptr, array.shape, array.strides, array.itemsize)

    def raw(self, array: Any, span: Span) -> Any:
        return self._cupy.ndarray((span.stop - span.start,), "uint8", array.data + (span.start - array.data.ptr))

    def allocate(self, nbytes: int, like: Any) -> Any:
        with like.device:
            return self._cupy.empty(nbytes, "uint8")

    def adopt(self, values: Any, like: Any) -> Any:
        with like.device:
            return self._cupy.asarray(values)

    def view(self, raw: Any, like: Any, span: Span) -> Any:
        return self._cupy.ndarray(like.shape, like.dtype, raw.data + (like.data.ptr - span.start), like.strides)


def _new_memory(kind: type) -> Memory:
    for module, name, memory in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return memory()
    return _NumPy()


memory_of: Callable[[type], Memory] = functools.cache(_new_memory)
