"""Finding cuBLASLt."""

from autotuned._native import cublaslt
from autotuned.devices.cuda.libraries import nvidia_library
from autotuned.devices.library import Library


def cublaslt_library() -> Library:
    return nvidia_library("cublasLt", "cuBLASLt")


def cublaslt_version() -> str:
    number = cublaslt.version(cublaslt_library())
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
