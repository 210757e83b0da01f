"""NVIDIA's libraries. Where the process has loaded one already, as PyTorch has, that copy is the one used."""

import functools

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from autotuned._native.cuda import Driver
from autotuned.devices.library import Library


@functools.cache
def driver() -> Driver:
    return Driver(Library("the NVIDIA driver", lambda: "libcuda.so.1", "install it, or give the container the GPU"))


@functools.cache
def nvidia_library(name: str, title: str, variable: str | None = None) -> Library:
    """`name` is cuda-pathfinder's: "cudnn", "nvrtc" or "cublasLt"."""

    def locate() -> str:
        try:
            return str(load_nvidia_dynamic_lib(name).abs_path)
        except DynamicLibNotFoundError:
            raise OSError("not found") from None

    return Library(title, locate, "install autotuned's cu12 or cu13 extra, or a CUDA build of PyTorch", variable)
