"""oneDNN's candidates, named implementation@layout, and their plans."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotuned._native.onednn import Kernel
from autotuned._native.sequence import ForThreadCount
from autotuned.base.errors import BackendError
from autotuned.core.epilogue import LEAKY_SLOPE, Epilogue
from autotuned.core.plan import WORKSPACE_ALIGNMENT, Artifacts, Candidate, Family, Kind, Plan, Run, Task, aligned
from autotuned.core.problem import Computation, Scalars
from autotuned.devices.cpu.onednn.library import Onednn
from autotuned.devices.cpu.onednn.operation import OTHER, OWN, Operation
from autotuned.devices.cpu.onednn.program import DATA_TYPES, Program
from autotuned.devices.cpu.onednn.widened import widened

# oneDNN's kernels hold offsets in 32 bits: of elements in a tensor, and of float32 bytes in one image.
_MOST_ELEMENTS = 2**31 - 1
_MOST_IMAGE_ELEMENTS = 2**29 - 1
_WIDENED = "-float32"
_USUAL_SLOPE = 0.01
_PROGRAMS_KEPT = 8


def _kernels(operation: Operation, layout: str, slope: float) -> Iterator[Kernel]:
    """One cursor, which stays on each implementation until the next is asked for."""
    kernel = operation.kernel(layout, slope)
    while kernel:
        # The SSE kernels never win on a CPU with AVX, and some of them crash with post-ops.
        if not kernel.name.endswith("sse41"):
            yield kernel
        if not kernel.advance():
            return


class OnednnPlan:
    """oneDNN compiles the thread count and the slope into its kernels: each value gets a program of its own."""

    def __init__(self, library: Onednn, computation: Computation, program: Callable[[int, float], Plan]) -> None:
        leaky = getattr(computation, "epilogue", Epilogue()).activation == "leaky_relu"
        programs, threads = lru_cache(_PROGRAMS_KEPT)(program), library.threads()
        usual = programs(threads, _USUAL_SLOPE)

        def run_any(pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
            chosen = programs(library.threads(), scalars[LEAKY_SLOPE] if leaky else _USUAL_SLOPE)
            if chosen.workspace > usual.workspace:
                # The thread count has changed since the caller was told the size.
                larger = np.empty(chosen.workspace + WORKSPACE_ALIGNMENT, np.uint8)
                workspace = aligned(larger.ctypes.data)
            chosen.run(pointers, workspace, stream, scalars)

        self.workspace = usual.workspace
        self.run: Run = run_any if leaky else ForThreadCount(library.count_address, threads, usual.run, run_any).run

    def artifacts(self) -> Artifacts:
        return {}


class OnednnFamily(Family[Kind]):
    name = "onednn.v1"

    def __init__(self, library: Onednn, kind: type[Kind], operation: Callable[[Kind], Operation]) -> None:
        self._library, self.kind, self._operation = library, kind, operation

    def _can_compute(self, computation: Any) -> bool:
        return computation.dtype in DATA_TYPES and all(
            0 < operand.size <= min(_MOST_ELEMENTS, operand.shape[0] * _MOST_IMAGE_ELEMENTS)
            for operand in filter(None, computation.operands)
        )

    def candidates(self, task: Task[Kind]) -> Iterator[Candidate]:
        self._library.threads()
        for suffix, operation in self._forms(task.computation):
            seen: list[object] = []
            for layout in operation.layouts:
                for kernel in _kernels(operation, layout, _USUAL_SLOPE):
                    detail = f"{kernel.name}@{layout}{suffix}"
                    identity = (kernel.name, *map(kernel.memory, operation.arguments))
                    reference = kernel.name.startswith("ref")
                    if not (detail in seen or identity in seen or (reference and (suffix or layout != OWN))):
                        seen += [detail, identity]
                        yield Candidate(detail, last_resort=reference, suspect=operation.suspect)
                    # Only the best implementation can pay for a copy into the other plain layout.
                    if layout == OTHER:
                        break

    def heuristics(self, task: Task[Kind]) -> Iterator[Candidate]:
        """NumPy is faster than a reference implementation."""
        return (candidate for candidate in self.candidates(task) if not candidate.last_resort)

    def build(self, task: Task[Kind], detail: str, artifacts: Artifacts) -> Plan:
        return OnednnPlan(self._library, task.computation, partial(self._program, task.computation, detail))

    def _forms(self, computation: Any) -> Iterator[tuple[str, Operation]]:
        """The computation as it is, then in float32 if it is of 16 bits, each with the suffix of its candidates."""
        yield "", self._operation(computation)
        if computation.dtype != "float32":
            yield _WIDENED, self._operation(dataclasses.replace(computation, dtype="float32"))

    def _program(self, computation: Kind, detail: str, threads: int, slope: float) -> Plan:
        """oneDNN reads `threads` from OpenMP by itself."""
        name, _, route = detail.rpartition("@")
        for suffix, operation in self._forms(computation):
            for layout in operation.layouts:
                for kernel in _kernels(operation, layout, slope) if route == layout + suffix else ():
                    if kernel.name == name:
                        program = Program()
                        operation.assemble(program, kernel, slope)
                        return widened(computation, program) if suffix else program
        raise BackendError(f"oneDNN has no kernel {detail!r} for {computation} on {threads} threads")
