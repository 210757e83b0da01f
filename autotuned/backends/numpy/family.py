"""NumPy's one candidate for each computation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autotuned.backends.device import host_array
from autotuned.backends.numpy.batch_norm import batch_norm
from autotuned.backends.numpy.convolution import convolve, finish
from autotuned.backends.numpy.matmul import matmul
from autotuned.backends.numpy.rearrange import rearrange, total
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError, OutOfMemory
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution
from autotuned.ops.dtypes import Array
from autotuned.ops.finish import Finish
from autotuned.ops.matmul_problem import MatmulProblem
from autotuned.ops.problem import Computation, Scalars
from autotuned.ops.rearrange import Rearrange, Total

_Kernel = Callable[[Any, Mapping[int, Array], Scalars], None]
_KERNELS: dict[type, _Kernel] = {
    Convolution: convolve,
    Finish: finish,
    BatchNormProblem: batch_norm,
    MatmulProblem: matmul,
    Rearrange: rearrange,
    Total: total,
}
_DETAIL = "chunked"


class NumpyPlan:
    workspace = 0

    def __init__(self, computation: Computation) -> None:
        self._computation = computation
        self._kernel = _KERNELS[type(computation)]

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        tensors = {
            slot: host_array(pointers[slot], operand.dtype, operand.shape, operand.strides)
            for slot, operand in enumerate(self._computation.operands)
            if operand
        }
        try:
            # Infinities and NaNs pass through in silence, as they do in every other backend.
            with np.errstate(all="ignore"):
                self._kernel(self._computation, tensors, scalars)
        except MemoryError as error:
            raise OutOfMemory(f"NumPy ran out of memory: {error}") from None

    def artifacts(self) -> Artifacts:
        return {}


class NumpyFamily(Family):
    name = "numpy.v1"

    def __init__(self, last_resort: bool) -> None:
        """`last_resort`: oneDNN is there, and is faster at all that it has, except BLAS."""
        self._last_resort = last_resort

    def candidates(self, task: Task) -> Iterator[Candidate]:
        if type(task.computation) in _KERNELS:
            double = any(operand and operand.dtype == "float64" for operand in task.computation.operands)
            competitive = double or isinstance(task.computation, MatmulProblem | Rearrange | Total)
            yield Candidate(_DETAIL, last_resort=self._last_resort and not competitive)

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if detail != _DETAIL or type(task.computation) not in _KERNELS:
            raise BackendError(f"NumPy has no kernel {detail!r} for {task.computation}")
        return NumpyPlan(task.computation)
