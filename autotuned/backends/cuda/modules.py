"""Our CUDA source, compiled once by NVRTC, and launches of its kernels as plans."""

import ctypes
import functools
import hashlib
import re
import threading
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from autotuned._native import cuda, nvrtc
from autotuned._native.steps import Steps
from autotuned.backends.cuda import abi
from autotuned.backends.cuda.libraries import nvidia_library
from autotuned.backends.plan import Artifacts, unpack_artifact

_DEFAULT_SHARED_BYTES = 48 * 1024

Argument = tuple[str, int | bytes]


def pointer(slot: int) -> Argument:
    return ("pointer", slot)


def workspace_at(offset: int = 0) -> Argument:
    return ("workspace", offset)


def scalar(index: int) -> Argument:
    """A run-time scalar, which the kernel takes as a double."""
    return ("scalar", index)


def constant(value: "ctypes._CData") -> Argument:
    """A ctypes number or structure, passed by value."""
    return ("constant", bytes(value))


def _expanded(file: str) -> str:
    """A file's text, with each file of kernels/ that it includes put in place."""
    lines = [f'#line 1 "{file}"']
    text = (resources.files("autotuned.backends.cuda.kernels") / file).read_text()
    for number, line in enumerate(text.splitlines(), 1):
        included = re.fullmatch(r'#include "(.+)"', line)
        lines.append(f'{_expanded(included[1])}\n#line {number + 1} "{file}"' if included else line)
    return "\n".join(lines)


@functools.cache
def _source_text(file: str) -> str:
    return f"{_expanded('common.cuh')}\n{_expanded(file)}\n"


@dataclass(frozen=True)
class Source:
    """A file in kernels/, behind common.cuh, with macros that never depend on a tensor's size."""

    file: str
    macros: tuple[tuple[str, object], ...] = ()
    portable: bool = True  # false if it uses instructions that later architectures lack
    any_edition: bool = False  # a record holds at most one build of it, which will do whatever release made it

    @classmethod
    def of(cls, file: str, **macros: object) -> "Source":
        return cls(file, tuple(macros.items()))

    def options(self, architecture: str) -> list[str]:
        target = architecture if self.portable else f"{architecture}a"
        return [f"-arch={target}", "-std=c++17", *(f"-D{name}={value}" for name, value in self.macros)]

    def artifact_name(self, architecture: str) -> str:
        content = "\n".join([_source_text(self.file), *self.options(architecture)])
        return f"{self._artifact_folder}{hashlib.blake2b(content.encode(), digest_size=8).hexdigest()}"

    def other_edition(self, artifacts: Artifacts) -> bytes | None:
        editions = (code for name, code in artifacts.items() if name.startswith(self._artifact_folder))
        return next(editions, None) if self.any_edition else None

    @property
    def _artifact_folder(self) -> str:
        return f"nvrtc/{self.file}/"

    def compile(self, architecture: str) -> bytes:
        library = nvidia_library("nvrtc", "NVRTC")
        return nvrtc.compile_cubin(library, _source_text(self.file).encode(), self.file, self.options(architecture))


class Module:
    """Compiled code on one device. It stays loaded, so that captured graphs can go on using it."""

    def __init__(self, context: cuda.Context, name: str, packed: bytes) -> None:
        self.artifacts: Artifacts = {name: packed}
        self._context = context
        self._handle = context.load_module(unpack_artifact(packed))
        self._shared_limits: dict[int, int] = {}
        self._lock = threading.Lock()

    def launch(
        self,
        kernel: str,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[Argument],
        shared_bytes: int = 0,
        cooperative: bool = False,
    ) -> cuda.Launch:
        """The blocks of a cooperative launch all run at once, so they may wait for each other."""
        function, grid, block = self._function(kernel, shared_bytes), [*grid, 1, 1][:3], [*block, 1, 1][:3]
        return cuda.Launch(self._context, function, grid, block, shared_bytes, arguments, cooperative)

    def resident_blocks(self, kernel: str, threads: int, shared_bytes: int = 0) -> int:
        """How many blocks one multiprocessor holds at once."""
        return self._context.resident_blocks(self._function(kernel, shared_bytes), threads, shared_bytes)

    def _function(self, kernel: str, shared_bytes: int) -> int:
        function = self._context.function(self._handle, kernel)
        with self._lock:
            if shared_bytes > self._shared_limits.get(function, _DEFAULT_SHARED_BYTES // 2):
                attribute = abi.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._context.set_function_attribute(function, attribute, shared_bytes)
                self._shared_limits[function] = shared_bytes
        return function


class Modules:
    """One device's modules, each compiled at most once however many threads ask."""

    def __init__(self, context: cuda.Context, architecture: str) -> None:
        self._context, self._architecture = context, architecture
        self._loaded: dict[Source, Module] = {}
        self._locks: dict[Source, threading.Lock] = {}

    def is_loaded(self, source: Source) -> bool:
        return source in self._loaded

    def load(self, source: Source, artifacts: Mapping[str, bytes]) -> Module:
        with self._locks.setdefault(source, threading.Lock()):
            if source not in self._loaded:
                name = source.artifact_name(self._architecture)
                packed = (
                    artifacts.get(name)
                    or source.other_edition(artifacts)
                    or zlib.compress(source.compile(self._architecture))
                )
                self._loaded[source] = Module(self._context, name, packed)
            return self._loaded[source]


class KernelPlan:
    """Launches of one module's kernels, in order."""

    def __init__(self, module: Module, launches: Sequence[cuda.Launch], workspace: int = 0) -> None:
        self.workspace = workspace
        self.run = Steps((launch.run, ()) for launch in launches).run
        self._module = module

    def artifacts(self) -> Artifacts:
        return self._module.artifacts
