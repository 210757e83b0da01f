"""The four floating-point types and that of indices, and how NumPy holds their bits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotuned.base.errors import ArgumentTypeError

Array = NDArray[Any]

FLOATS, INDEX = ("float16", "bfloat16", "float32", "float64"), "int64"
ITEMSIZE = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, INDEX: 8}
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
# A call's signature says of a run-time scalar only whether it is below this, where float32 may lose it altogether.
NEGLIGIBLE = 1e-30
# NumPy has no bfloat16, so its bits travel as integers.
STORAGE = {"float16": "float16", "bfloat16": "uint16", "float32": "float32", "float64": "float64", INDEX: INDEX}


def dtype_name(argument: str, dtype: object) -> str:
    """The name of a string, NumPy or PyTorch dtype."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in FLOATS:
        raise ArgumentTypeError(f"{argument} is {name}; use one of {', '.join(FLOATS)}")
    return name


def narrow_dtype_name(dtype: object) -> str:
    """For the operators whose kernels compute in float32."""
    if (name := dtype_name("dtype", dtype)) == "float64":
        raise ArgumentTypeError("dtype is float64; use float32 or a 16-bit type")
    return name


def accumulator(dtype: str) -> str:
    """The type in which sums of `dtype` are formed."""
    return dtype if ITEMSIZE[dtype] == 8 else "float32"


def decode(stored: Array, dtype: str) -> Array:
    """Values in the accumulator type, without a copy where that is the stored one."""
    if dtype == "bfloat16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(accumulator(dtype), copy=False)


def encode(values: Array, dtype: str) -> Array:
    """Values rounded to the nearest of `dtype`, in its storage type."""
    if dtype != "bfloat16":
        return values.astype(dtype, copy=False)
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def product_tolerance(dtype: str, allow_tf32: bool, reduction_length: int) -> float:
    """The error allowed in a sum of products whose variance is 1, for each unit of 1 + |result|."""
    # Covers the result's rounding and that of Winograd's or an FFT's intermediate values. TF32 has float16's digits.
    rounding = 4 * (EPSILON["float16"] if allow_tf32 else EPSILON[dtype])
    return rounding + EPSILON[accumulator(dtype)] * (512 + 8 * math.sqrt(reduction_length))
