"""oneDNN's candidates, named implementation@layout, and their plans."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotuned._native.onednn import Kernel
from autotuned.backends.onednn.batch_norm import BatchNormOperation
from autotuned.backends.onednn.convolution import ConvolutionOperation
from autotuned.backends.onednn.epilogue import FinishOperation
from autotuned.backends.onednn.library import Onednn
from autotuned.backends.onednn.operation import OTHER, OWN, Operation, Route
from autotuned.backends.onednn.program import DATA_TYPES, Program
from autotuned.backends.plan import WORKSPACE_ALIGNMENT, Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution
from autotuned.ops.finish import Finish
from autotuned.ops.problem import Computation, Scalars

_OPERATIONS: dict[type, Callable[[Any], Operation]] = {
    Convolution: ConvolutionOperation,
    Finish: FinishOperation,
    BatchNormProblem: BatchNormOperation,
}
# oneDNN's kernels hold offsets in 32 bits: of elements in a tensor, and of float32 bytes in one image.
_MOST_ELEMENTS = 2**31 - 1
_MOST_IMAGE_ELEMENTS = 2**29 - 1
_USUAL_CONSTANT = 0.01
_PROGRAMS_KEPT = 8


def _operation(computation: Computation) -> Operation | None:
    fits = all(
        operand.dtype in DATA_TYPES and 0 < operand.size <= min(_MOST_ELEMENTS, operand.shape[0] * _MOST_IMAGE_ELEMENTS)
        for operand in filter(None, computation.operands)
    )
    return _OPERATIONS[type(computation)](computation) if fits and type(computation) in _OPERATIONS else None


def _kernels(operation: Operation, route: Route, constant: float) -> Iterator[tuple[str, Kernel]]:
    """Each implementation's detail, with a cursor that stays on it until the next is asked for."""
    kernel = operation.kernel(route, constant)
    suffix = "" if route.dtype == operation.dtype else f"-{route.dtype}"
    while kernel:
        yield f"{kernel.name}@{route.layout}{suffix}", kernel
        if not kernel.advance():
            return


def _program(operation: Operation, detail: str, threads: int, constant: float) -> Program:
    """oneDNN reads `threads` from OpenMP by itself."""
    for route in operation.routes():
        for name, kernel in _kernels(operation, route, constant) if f"@{route.layout}" in detail else ():
            if name == detail:
                program = Program()
                operation.assemble(program, kernel, route, constant)
                return program
    raise BackendError(f"oneDNN has no kernel {detail!r} for this problem with {threads} threads")


class OnednnPlan:
    """oneDNN compiles the thread count, and eps or a slope, into its kernels: each value gets a program of its own."""

    def __init__(self, library: Onednn, operation: Operation, detail: str) -> None:
        self._threads, self._constant = library.threads, operation.constant
        self._program = lru_cache(_PROGRAMS_KEPT)(partial(_program, operation, detail))
        self.workspace = self._program(self._threads(), _USUAL_CONSTANT).workspace

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        program = self._program(self._threads(), _USUAL_CONSTANT if self._constant is None else scalars[self._constant])
        if program.workspace > self.workspace:
            # The thread count has changed since the caller was told the size.
            larger = np.empty(program.workspace + WORKSPACE_ALIGNMENT, np.uint8)
            workspace = larger.ctypes.data + -larger.ctypes.data % WORKSPACE_ALIGNMENT
        program.run(pointers, workspace, stream, scalars)

    def artifacts(self) -> Artifacts:
        return {}


class OnednnFamily(Family):
    name = "onednn.v1"

    def __init__(self, library: Onednn) -> None:
        self._library = library

    def candidates(self, task: Task) -> Iterator[Candidate]:
        if not (operation := _operation(task.computation)):
            return
        self._library.threads()
        seen: list[object] = []
        for route in operation.routes():
            for detail, kernel in _kernels(operation, route, _USUAL_CONSTANT):
                identity = (kernel.name, route.dtype, *map(kernel.memory, operation.arguments))
                reference = kernel.name.startswith("ref")
                if detail in seen or identity in seen or (reference and route != (OWN, operation.dtype)):
                    continue
                seen += [detail, identity]
                yield Candidate(detail, last_resort=reference)
                # Only the best implementation can pay for a copy into the other plain layout.
                if route.layout == OTHER:
                    break

    def guesses(self, task: Task) -> Iterator[Candidate]:
        """NumPy is a better guess than a reference implementation."""
        return (candidate for candidate in self.candidates(task) if not candidate.last_resort)

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if not (operation := _operation(task.computation)):
            raise BackendError(f"oneDNN has no kernel for {task.computation}")
        return OnednnPlan(self._library, operation, detail)
