"""The cuDNN library, its handles, and descriptors built from Python values."""

import contextlib
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from autotuned._native import cudnn
from autotuned._native.cuda import Context
from autotuned._native.cudnn import Descriptor
from autotuned.base.errors import BackendError
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.libraries import nvidia_library
from autotuned.devices.library import Library

# The array type of each kind of attribute; all others are enums.
_TYPECODES = {
    abi.CUDNN_TYPE_HANDLE: "Q",
    abi.CUDNN_TYPE_BACKEND_DESCRIPTOR: "Q",
    abi.CUDNN_TYPE_BOOLEAN: "B",
    abi.CUDNN_TYPE_CHAR: "B",
    abi.CUDNN_TYPE_INT64: "q",
    abi.CUDNN_TYPE_FLOAT: "f",
    abi.CUDNN_TYPE_DOUBLE: "d",
}

# An attribute's type and its values.
Attribute = tuple[int, Sequence[Any]]


def cudnn_library() -> Library:
    return nvidia_library("cudnn", "cuDNN", "AUTOTUNED_CUDNN_LIBRARY")


def cudnn_version() -> str:
    number = cudnn.version(cudnn_library())
    if number // 10000 != 9:
        raise BackendError(f"{cudnn_library().path} is cuDNN {number}; install cuDNN 9")
    return f"9.{number // 100 % 100}.{number % 100}"


def integers(*values: int) -> Attribute:
    return (abi.CUDNN_TYPE_INT64, values)


def descriptors(*values: Descriptor) -> Attribute:
    return (abi.CUDNN_TYPE_BACKEND_DESCRIPTOR, values)


def read(descriptor: Descriptor, name: int, kind: int = abi.CUDNN_TYPE_INT64, most: int = 1) -> "array[int]":
    values = array(_TYPECODES.get(kind, "i"), [0]) * most
    return values[: descriptor.get(name, kind, most, values.buffer_info()[0])]


class Session:
    """cuDNN on one device."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._api = cudnn.Api(cudnn_library(), context)
        self._idle_handles: list[int] = []

    @contextlib.contextmanager
    def handle(self) -> Iterator[Attribute]:
        """A handle that no other thread has, with the device's context current."""
        try:
            handle = self._idle_handles.pop()
        except IndexError:
            handle = self._api.create_handle()
        try:
            with self.context.current():
                yield (abi.CUDNN_TYPE_HANDLE, [handle])
        finally:
            self._idle_handles.append(handle)

    def make(self, kind: int, attributes: dict[int, Attribute]) -> Descriptor:
        descriptor = Descriptor(self._api, kind)
        for name, (value_type, values) in attributes.items():
            if value_type == abi.CUDNN_TYPE_BACKEND_DESCRIPTOR:
                descriptor.children.extend(values)
                values = [child.address for child in values]
            if values:
                descriptor.set(name, value_type, len(values), array(_TYPECODES.get(value_type, "i"), values).tobytes())
        descriptor.finalize()
        return descriptor

    def read_descriptors(self, parent: Descriptor, name: int, kind: int, most: int) -> list[Descriptor]:
        children = [Descriptor(self._api, kind) for _ in range(most)]
        addresses = array("Q", [child.address for child in children])
        return children[: parent.get(name, abi.CUDNN_TYPE_BACKEND_DESCRIPTOR, most, addresses.buffer_info()[0])]
