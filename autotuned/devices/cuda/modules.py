"""Our CUDA source, compiled once by NVRTC, and launches of its kernels as plans."""

import ctypes
import functools
import hashlib
import os
import re
import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autotuned._native import cuda, nvrtc, sequence
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.plan import Artifacts, Run, unpack_artifact
from autotuned.devices.cuda import abi
from autotuned.devices.cuda.libraries import compiler, compiler_target

_PACKAGE, _SHARED = Path(__file__).parents[2], Path(__file__).with_name("kernels")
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


def _expanded(file: Path, included_before: set[Path]) -> str:
    """A file's text with its includes put in place, once. Each is looked for beside the file, and then in kernels/."""
    if file in included_before:
        return ""
    included_before.add(file)
    name = file.relative_to(_PACKAGE) if file.is_relative_to(_PACKAGE) else file
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if included := re.fullmatch(r'#include "(.+)"', line):
            beside = Path(os.path.normpath(file.parent / included[1]))
            text = _expanded(beside if beside.exists() else _SHARED / included[1], included_before)
            line = f'{text}\n#line {number + 1} "{name}"'
        lines.append(line)
    return "\n".join(lines)


@functools.cache
def _source_text(file: Path) -> str:
    return f"{_expanded(_SHARED / 'common.cuh', set())}\n{_expanded(file, set())}\n"


@dataclass(frozen=True)
class Source:
    """A CUDA file, which gets common.cuh in front, and its macros. They never depend on a tensor's size."""

    file: Path
    macros: tuple[tuple[str, object], ...] = ()
    portable: bool = True  # false if it uses instructions that later architectures lack

    @classmethod
    def beside(cls, python_file: str, name: str, **macros: object) -> "Source":
        return cls(Path(python_file).with_name(name), tuple(macros.items()))

    def options(self, architecture: str) -> list[str]:
        target = architecture if self.portable else f"{architecture}a"
        return [f"-arch={target}", "-std=c++17", *(f"-D{name}={value}" for name, value in self.macros)]

    @functools.cache  # noqa: B019
    def artifact_name(self, architecture: str) -> str:
        content = "\n".join([_source_text(self.file), *self.options(architecture)])
        return f"nvrtc/{self.file.name}/{hashlib.blake2b(content.encode(), digest_size=8).hexdigest()}"

    def compile(self, architecture: str) -> bytes:
        target, text = compiler_target(architecture), _source_text(self.file).encode()
        form = "CUBIN" if target == architecture else "PTX"
        return nvrtc.compile_source(compiler(), text, self.file.name, self.options(target), form)


class Module:
    """Compiled code on one device. It stays loaded, so that captured graphs can go on using it."""

    def __init__(self, context: cuda.Context, name: str, packed: bytes) -> None:
        self.artifacts: Artifacts = {name: packed}
        self._context = context
        self._handle = context.load_module(unpack_artifact(packed))
        self._shared_limits: dict[int, int] = {}
        self._lock = threading.RLock()

    def launch(
        self,
        kernel: str,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[Argument],
        shared_bytes: int = 0,
    ) -> cuda.Launch:
        function, grid, block = self._function(kernel, shared_bytes), [*grid, 1, 1][:3], [*block, 1, 1][:3]
        return cuda.Launch(self._context, function, grid, block, shared_bytes, arguments)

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
    """One device's modules. Each source is compiled at most once, however many threads ask."""

    def __init__(self, context: cuda.Context, architecture: str) -> None:
        self._context, self._architecture = context, architecture
        self._by_source: dict[Source, Module] = {}
        self._by_build: dict[tuple[str, bytes], Module] = {}
        self._locks: dict[Source, threading.RLock] = {}  # reentrant, since a signal handler may interrupt a holder
        self._tables: dict[bytes, int] = {}

    def table(self, content: bytes) -> int:
        """The address of a small constant on the device. Like a module, it stays for captured graphs to use."""
        if content not in self._tables:
            address, host = self._context.allocate(len(content)), ctypes.create_string_buffer(content)
            self._context.copy(address, ctypes.addressof(host), len(content))
            self._context.synchronize()  # it may be read on any stream
            self._tables[content] = address
        return self._tables[content]

    def is_loaded(self, source: Source) -> bool:
        return source in self._by_source

    def load(self, source: Source, artifacts: Artifacts) -> Module:
        """The code in `artifacts` is what was checked, so it is taken even where another build is loaded already.

        A record may hold a build by each release of NVRTC, since a driver refuses those of a later CUDA than its own.
        """
        prefix = source.artifact_name(self._architecture)
        with self._locks.setdefault(source, threading.RLock()):
            for name in sorted(name for name in artifacts if name.startswith(prefix)):
                try:
                    return self._load_build(source, name, artifacts[name])
                except (OutOfMemory, DeviceLost):
                    raise
                except BackendError:
                    continue
            if source in self._by_source:
                return self._by_source[source]
            packed = zlib.compress(source.compile(self._architecture))
            return self._load_build(source, f"{prefix}/{nvrtc.version(compiler())}", packed)

    def _load_build(self, source: Source, name: str, packed: bytes) -> Module:
        if (name, packed) not in self._by_build:
            self._by_build[name, packed] = Module(self._context, name, packed)
        self._by_source.setdefault(source, self._by_build[name, packed])
        return self._by_build[name, packed]


class KernelPlan:
    """Launches of one module's kernels, in order."""

    def __init__(self, module: Module, launches: Sequence["cuda.Launch | KernelPlan"], workspace: int = 0) -> None:
        self.workspace = workspace
        self.run: Run = sequence.Sequence((launch.run, ()) for launch in launches).run
        self._module = module

    def artifacts(self) -> Artifacts:
        return self._module.artifacts
