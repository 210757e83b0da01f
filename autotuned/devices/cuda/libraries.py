"""NVIDIA's libraries. Where the process has loaded one already, as PyTorch has, that copy is the one used."""

import functools

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from autotuned._native import nvrtc
from autotuned._native.cuda import Driver
from autotuned.base.errors import BackendError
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


def compiler() -> Library:
    return nvidia_library("nvrtc", "NVRTC")


def compiler_target(architecture: str) -> str:
    """The GPU's own architecture if NVRTC knows it, else an earlier generation's PTX, which the driver translates."""
    capability, known = int(architecture.removeprefix("sm_")), nvrtc.architectures(compiler())
    if capability in known:
        return architecture
    if earlier := [number for number in known if number < capability and number % 10 == 0]:
        return f"compute_{max(earlier)}"
    raise BackendError(f"NVRTC {nvrtc.version(compiler())} has dropped {architecture}; install autotuned's cu12 extra")
