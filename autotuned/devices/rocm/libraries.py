"""Where HIP and MIOpen are. A process must hold one copy of each, and PyTorch's ROCm builds bring their own."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from autotuned.devices.library import Library


def _places(name: str, versions: tuple[int, ...]) -> Iterator[str]:
    """Paths and sonames to try, the best first."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    yield from re.findall(rf" (/.*/{re.escape(name)}(?:\.\d+)*)$", maps, re.MULTILINE)
    # PyTorch may be imported later, and would then load its own copy, or that of ROCm's wheels, beside any other.
    directories = [Path(torch.origin).with_name("lib")] if (torch := find_spec("torch")) and torch.origin else []
    for wheel in ("_rocm_sdk_core", "_rocm_sdk_libraries*"):
        directories += [found for entry in sys.path for found in sorted(Path(entry).glob(f"{wheel}/lib"))]
    for directory in [*directories, Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")]:
        yield from map(str, sorted(directory.glob(f"{name}*")))
    yield from (f"{name}.{version}" for version in versions)


def _locate(name: str, *versions: int) -> str:
    for place in _places(name, versions):
        # A file that is there but does not load is left for the caller to report.
        if os.path.isabs(place):
            return place
        with suppress(OSError):
            ctypes.CDLL(place)
            return place
    places = "this process, PyTorch, ROCm's wheels, ROCM_PATH or /opt/rocm, or the loader's path"
    raise OSError(f"no {name} in {places}")


def load_hip() -> Library:
    variable = "AUTOTUNED_HIP_LIBRARY"
    cure = f"for an AMD GPU, install ROCm 6 or later or PyTorch's ROCm build, or set {variable}"
    return Library("HIP", lambda: _locate("libamdhip64.so", 7, 6), cure, variable)


def load_miopen() -> Library:
    variable = "AUTOTUNED_MIOPEN_LIBRARY"
    cure = f"install ROCm's package miopen-hip or PyTorch's ROCm build, or set {variable}"
    return Library("MIOpen", lambda: _locate("libMIOpen.so", 1), cure, variable)
