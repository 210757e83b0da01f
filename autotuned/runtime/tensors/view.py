"""A caller's tensor, described for the slow path."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotuned.base.dtypes import FLOATS, INDEX
from autotuned.base.errors import ArgumentError, ArgumentTypeError
from autotuned.base.layout import Shape, reads_as_channels_last, same_memory
from autotuned.core.problem import Operand
from autotuned.runtime.tensors.frameworks import make_reader, phantom_array

# By DLPack's codes. Pinned host memory counts as the CPU's, and managed memory as its GPU's.
_PLATFORMS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "rocm", 11: "cpu", 13: "cuda"}
DTYPES = {(2, 16): "float16", (4, 16): "bfloat16", (2, 32): "float32", (2, 64): "float64", (0, 64): INDEX}


@dataclass(frozen=True)
class TensorView:
    address: int
    device: str
    dtype: str  # one of ours, or the framework's name for another
    itemsize: int
    shape: Shape
    byte_strides: Shape
    read_only: bool
    negated: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def channels_last(self) -> bool | None:
        return reads_as_channels_last(self.shape, self.byte_strides)

    @property
    def repeats_elements(self) -> bool:
        """Whether two positions may share memory: some axis steps by less than the axes inside it span."""
        span = self.itemsize
        for stride, size in sorted((abs(s), n) for s, n in zip(self.byte_strides, self.shape, strict=True) if n > 1):
            if stride < span:
                return self.nbytes > 0
            span += stride * (size - 1)
        return False

    def has_strides(self, strides: Shape) -> bool:
        wanted = [stride * self.itemsize for stride in strides]
        return 0 in self.shape or same_memory(self.shape, self.byte_strides, wanted)

    def can_stand_for(self, operand: Operand, alignment: int) -> bool:
        """Whether a plan can take this tensor as it is."""
        aligned = self.address % max(alignment, self.itemsize) == 0
        return aligned and self.dtype == operand.dtype and not self.negated and self.has_strides(operand.strides)

    def overlaps(self, other: "TensorView") -> bool:
        if not self.nbytes or not other.nbytes:
            return False
        ours, theirs = (
            phantom_array(view.address, view.shape, view.byte_strides, view.itemsize) for view in (self, other)
        )
        try:
            return bool(np.shares_memory(ours, theirs, max_work=100_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True


def device_name(argument: str, platform: int, ordinal: int) -> str:
    if platform not in _PLATFORMS:
        raise ArgumentError(f"{argument} is on an unsupported device; move it to the CPU or an NVIDIA or AMD GPU")
    return "cpu" if _PLATFORMS[platform] == "cpu" else f"{_PLATFORMS[platform]}:{ordinal}"


def any_view(argument: str, tensor: Any) -> TensorView:
    if not hasattr(tensor, "__dlpack__"):
        kind = type(tensor).__name__
        raise ArgumentTypeError(f"{argument} is a {kind}; pass a NumPy, PyTorch, CuPy or other DLPack tensor")
    try:
        address, platform, ordinal, code, bits, *geometry = make_reader(tensor).describe(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ArgumentTypeError(f"{argument} can't be read ({cause}); pass a plain, strided tensor") from None
    device = device_name(argument, platform, ordinal)
    dtype = DTYPES.get((code, bits)) or str(getattr(tensor, "dtype", "not floating-point"))
    return TensorView(address, device, dtype, bits // 8, *geometry)  # type: ignore[arg-type]


def view_of(argument: str, tensor: Any) -> TensorView:
    """The view of a floating-point tensor."""
    view = any_view(argument, tensor)
    if view.dtype not in FLOATS:
        raise ArgumentTypeError(f"{argument} has dtype {view.dtype}; convert it to one of {', '.join(FLOATS)}")
    return view
