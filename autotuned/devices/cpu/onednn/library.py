"""Finding and loading oneDNN, and the OpenMP threads that it runs on."""

import ctypes
import os
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from autotuned._native import onednn as native
from autotuned.base.errors import BackendError
from autotuned.devices.cpu import host
from autotuned.devices.library import Library

VARIABLE = "AUTOTUNED_ONEDNN_LIBRARY"
_WHEEL = "onednn-cpu-gomp"
_TEAM = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")  # for kernels of our own
_OMP_PAUSE_SOFT = 1
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat


def _locate() -> str:
    for distribution in metadata.distributions(name=_WHEEL):
        for file in distribution.files or ():
            if file.name == "libdnnl.so.3":
                return os.path.normpath(str(file.locate()))
    raise OSError(f"{_WHEEL} is not installed")


def _may_have_inherited_openmp() -> bool:
    flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC and re.search(rb"/lib[gi]?omp", Path("/proc/self/maps").read_bytes()))


class Onednn:
    def __init__(self) -> None:
        self._distrusts_pool, self._has_limited = _may_have_inherited_openmp(), False
        library = Library("oneDNN", _locate, "install autotuned[cpu], which needs the system's libgomp", VARIABLE)
        self.path = library.path
        major, minor, patch = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int))(library.address("dnnl_version"))()[:3]
        self.version = f"{major}.{minor}.{patch}"
        if major != 3:
            raise BackendError(f"oneDNN at {self.path} is version {self.version}; point {VARIABLE} at a version 3")
        native.bind(library)
        self.instruction_set = native.instruction_set()
        # The loader binds oneDNN to an OpenMP that is already global, such as PyTorch's, before its own.
        scopes = (ctypes.PyDLL(None), ctypes.PyDLL(self.path)) if library.has("omp_get_max_threads") else ()
        self._openmp = next((scope for scope in scopes if hasattr(scope, "omp_get_max_threads")), None)
        functions = [getattr(self._openmp, name) for name in _TEAM] if hasattr(self._openmp, _TEAM[0]) else []
        self.team = [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]
        self.count_address = (
            ctypes.cast(self._openmp.omp_get_max_threads, ctypes.c_void_p).value or 0 if self._openmp else 0
        )
        os.register_at_fork(before=self._end_pool, after_in_child=lambda: setattr(self, "_distrusts_pool", True))

    def _end_pool(self) -> None:
        """Our kernels may have started it where the program's never did, and the child's would then wait for it."""
        if end := getattr(self._openmp, "omp_pause_resource_all", None):
            ctypes.cast(end, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int))(_OMP_PAUSE_SOFT)  # joins without the GIL

    @property
    def limits_threads(self) -> bool:
        """In a forked child, OpenMP would wait for ever for the parent's pool of threads."""
        return bool(self._distrusts_pool and self._openmp and self._openmp.omp_get_max_threads() > 1)

    def threads(self) -> int:
        """How many threads a kernel gets on the calling thread. Call it before building or running one."""
        if self._openmp is None:
            return host.processors()
        if self.limits_threads:
            self._has_limited = True
            self._openmp.omp_set_num_threads(1)
        # A program that chose one thread itself, and asks for more later, relies on the pool anyway.
        self._distrusts_pool &= self._has_limited
        count: int = self._openmp.omp_get_max_threads()
        return count


@cache
def load() -> Onednn:
    """Raises BackendError, with the cure."""
    return Onednn()
