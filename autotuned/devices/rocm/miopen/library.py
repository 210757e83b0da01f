"""MIOpen on one device: its version, what it lacks, and the handles through which everything runs."""

import os
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from autotuned._native.miopen import Api, Convolution, Handle, Tensor
from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError
from autotuned.base.layout import dense_strides
from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Task
from autotuned.devices.library import Library
from autotuned.devices.rocm.miopen import abi

if TYPE_CHECKING:
    from autotuned.devices.rocm.device import RocmDevice

DTYPES = {"float16": abi.miopenHalf, "bfloat16": abi.miopenBFloat16, "float32": abi.miopenFloat}
_POLICIES = {
    TuningPolicy.DB_UPDATE: abi.miopenTuningPolicyDbUpdate,
    TuningPolicy.SEARCH: abi.miopenTuningPolicySearch,
    TuningPolicy.SEARCH_DB_UPDATE: abi.miopenTuningPolicySearchDbUpdate,
    TuningPolicy.DB_CLEAN: abi.miopenTuningPolicyDbClean,
}
# Repeated, it is a small positive number in every dtype.
_HARMLESS_BYTE = 0x3C
# A float whose first two bytes are float16's 1.
_BEGINS_WITH_HALF_ONE = 1 + 0x3C00 * 2.0**-23


class Context:
    """One MIOpen handle under a lock. The handle owns the kernels of the plans that were built on it."""

    def __init__(self, miopen: "Miopen") -> None:
        self.miopen = miopen
        self.problems: set[Hashable] = set()
        self._lock = threading.Lock()
        self._stream = 0
        with miopen.device.current():
            self.handle = Handle(miopen.api)

    @contextmanager
    def using(self, stream: int = 0, policy: TuningPolicy = TuningPolicy.NONE) -> Iterator[Handle]:
        with self._lock, self.miopen.device.current():
            if stream != self._stream:
                self.handle.set_stream(stream)
                self._stream = stream
            if policy == TuningPolicy.NONE or not self.miopen.has_policy:
                yield self.handle
                return
            previous = self.handle.switch_policy(_POLICIES[policy])
            try:
                yield self.handle
            finally:
                self.handle.switch_policy(previous)


class Miopen:
    def __init__(self, library: Library, device: "RocmDevice") -> None:
        self.api = Api(library)
        self.device = device
        self.version = self.api.version()
        self.version_text = ".".join(map(str, self.version))
        # A transform reads its scale in the tensors' dtype. During 3.3 it learnt to skip a scale that is float's 1.
        self.float16_copy_scale = 1.0 if self.version >= (3, 4) else _BEGINS_WITH_HALF_ONE
        self.has_policy = library.has("miopenSetTuningPolicy")
        self.has_find_mode = library.has("miopenSetConvolutionFindMode")
        self._tf32_is_on = os.environ.get("MIOPEN_TF32_OVERRIDE", "0") != "0"
        self._path = library.path
        self._lock = threading.Lock()
        self._contexts: dict[tuple[bool, bool], Context] = {}
        self._unused_handles: list[Handle] = []
        self._constants: dict[tuple[float, int], int] = {}

    def describe(self) -> dict[str, str]:
        lines = {"MIOpen": f"{self.version_text} at {self._path}"}
        if not self.has_policy:
            lines["MIOpen tuning policy"] = (
                "missing: this MIOpen has no miopenSetTuningPolicy, so a policy does not reach its own tuning of "
                "kernel parameters; set MIOPEN_FIND_ENFORCE, or upgrade ROCm"
            )
        if not self.has_find_mode:
            lines["MIOpen find mode"] = (
                "missing: this MIOpen has no miopenSetConvolutionFindMode, so a search may miss some of its "
                "solvers; set MIOPEN_FIND_MODE=NORMAL, or upgrade ROCm"
            )
        return lines

    def context(self, task: Task[Any], problem: Hashable = None, tuning: bool = False, apart: bool = False) -> Context:
        """The handle for a task, which is about to prepare `problem` if one is given.

        A handle keeps the first kernel that it prepared for a problem, whatever policy or determinism is asked for
        later. So deterministic tasks have their own, as have those that must be kept `apart`, and `tuning` a problem
        that the handle knows takes a new one.
        """
        kind = task.deterministic, apart
        with self._lock:
            context = self._contexts.get(kind)
            if context is None or (tuning and problem in context.problems):
                self._destroy_unused_handles()
                context = self._contexts[kind] = Context(self)
                # Not destroyed at once: the last plan may go while its kernel runs, or during a graph capture.
                weakref.finalize(context, self._unused_handles.append, context.handle)
            context.problems.add(problem)
            return context

    def _destroy_unused_handles(self) -> None:
        while self._unused_handles:
            with self.device.current() as hip:
                hip.synchronize()
                self._unused_handles.pop().destroy()

    def tensor(
        self, dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None, layout: int | None = None
    ) -> Tensor:
        return Tensor(self.api, DTYPES[dtype], shape, strides or dense_strides(shape), layout)

    def constant(self, value: float, count: int) -> int:
        """The address of `count` or more float32 copies of `value`. They stay, so that no call has to fill them."""
        count = 1 << (count - 1).bit_length()
        with self._lock:
            if (value, count) not in self._constants:
                values = np.full(count, value, np.float32)
                address = self.device.allocate(values.nbytes)
                self.device.copy(address, values.ctypes.data, values.nbytes)
                self._constants[value, count] = address
            return self._constants[value, count]

    def forbid_tf32(self, described: Convolution) -> None:
        """MIOpen uses TF32 only under MIOPEN_TF32_OVERRIDE. Releases without TF32 print an error when asked."""
        if self._tf32_is_on:
            try:
                described.set_attribute(abi.MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE, abi.miopenMathPedantic)
            except BackendError:
                self._tf32_is_on = False

    @contextmanager
    def scratch(self, sizes: Sequence[int]) -> Iterator[list[int]]:
        """Memory for MIOpen's own searches, which write to their tensors many times; 0 for a size of 0."""
        with ExitStack() as stack:
            addresses = [0] * len(sizes)
            for index, nbytes in enumerate(sizes):
                if nbytes:
                    addresses[index] = self.device.allocate(nbytes)
                    stack.callback(self.device.free, addresses[index])
                    self.device.fill(addresses[index], _HARMLESS_BYTE, nbytes)
            yield addresses
            self.device.synchronize()


class StridedCopy:
    """Copies between two arrangements of one shape, in either direction."""

    def __init__(
        self, miopen: Miopen, dtype: str, shape: Sequence[int], here: Sequence[int], there: Sequence[int]
    ) -> None:
        # MIOpen can't copy bfloat16, but any two bytes travel as a float16.
        carrier, self._one = ("float16", miopen.float16_copy_scale) if ITEMSIZE[dtype] == 2 else (dtype, 1.0)
        self._here, self._there = miopen.tensor(carrier, shape, here), miopen.tensor(carrier, shape, there)

    def forth(self, handle: Handle, source: int, destination: int) -> None:
        handle.transform(self._here, source, self._there, destination, self._one)

    def back(self, handle: Handle, source: int, destination: int) -> None:
        handle.transform(self._there, source, self._here, destination, self._one)
