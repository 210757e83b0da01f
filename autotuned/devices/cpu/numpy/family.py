"""A function written with NumPy as a family of one candidate."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic

import numpy as np

from autotuned.base.dtypes import Array
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.device import host_array
from autotuned.core.plan import Artifacts, Candidate, Family, Kind, Plan, Task
from autotuned.core.problem import Scalars

Kernel = Callable[[Kind, Mapping[int, Array], Scalars], None]
_DETAIL = "chunked"


class NumpyPlan(Generic[Kind]):
    workspace = 0

    def __init__(self, computation: Kind, kernel: Kernel[Kind]) -> None:
        self._computation, self._kernel = computation, kernel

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


class NumpyFamily(Family[Kind]):
    name = "numpy.v1"

    def __init__(self, kind: type[Kind], kernel: Kernel[Kind], last_resort: bool = False) -> None:
        """In float64, which oneDNN lacks, it is never a last resort."""
        self.kind, self._kernel, self._last_resort = kind, kernel, last_resort

    def candidates(self, task: Task[Kind]) -> list[Candidate]:
        double = any(operand and operand.dtype == "float64" for operand in task.computation.operands)
        return [Candidate(_DETAIL, last_resort=self._last_resort and not double)]

    def build(self, task: Task[Kind], detail: str, artifacts: Artifacts) -> Plan:
        if detail != _DETAIL:
            raise BackendError(f"NumPy has no kernel {detail!r} for {task.computation}")
        return NumpyPlan(task.computation, self._kernel)
