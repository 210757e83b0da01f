"""PyTorch's own kernel as a candidate, timed on a search's memory."""

import contextlib
import ctypes
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.problem import Operand, Problem, Scalars
from autotuned.dropin.platform import CPU, GPU, C
from autotuned.runtime.tensors.frameworks import framework_of

_Call = Callable[[], Any]


def stock_family(operator: Operator, problem: Problem, device: Device) -> Family[Any] | None:
    """None where this PyTorch has no single operator for the problem, or does not run on the device."""
    gpu_platform = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else None
    if device.name.partition(":")[0] not in ("cpu", gpu_platform):
        return None
    if not operator.in_dropin or not getattr(operator.module("aten"), "has_stock", bool)(problem):
        return None
    return _StockFamily(operator, problem)


class _StockFamily(Family[Any]):
    name = f"torch.{torch.__version__}"
    stock = True

    def __init__(self, operator: Operator, problem: Problem) -> None:
        self._operator, self._problem, self.kind = operator, problem, type(problem.computation)

    def candidates(self, task: Task[Any]) -> list[Candidate]:
        return [Candidate(self._problem.group)]

    def build(self, task: Task[Any], detail: str, artifacts: Artifacts) -> Plan:
        return _StockPlan(self._operator, self._problem, task)


class _StockPlan:
    """Its results go to tensors of PyTorch's, as they do in a job."""

    workspace = 0

    def __init__(self, operator: Operator, problem: Problem, task: Task[Any]) -> None:
        self._operator, self._problem, self._task = operator, problem, task
        self._platform = CPU if task.device.name == "cpu" else GPU
        self._pointers: Sequence[int] = ()
        self._call: _Call
        name = task.device.name
        self._device = torch.device("cpu") if name == "cpu" else torch.device("cuda", int(name.partition(":")[2]))
        self._current_stream = framework_of(Tensor).stream_getter(task.device)

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        """A search may start inside any of the program's contexts, or after its settings have changed."""
        allow_tf32 = (
            getattr(self._problem, "allow_tf32", True) if getattr(self._problem, "dtype", None) == "float32" else None
        )
        on_side_stream = self._current_stream and self._current_stream()
        try:
            with (
                C._DisableAutocast(),
                C._DisableTorchDispatch(),
                self._platform.set_to(self._task.deterministic, allow_tf32),
                framework_of(Tensor).searching(self._task.device) if on_side_stream else contextlib.nullcontext(),
            ):
                if pointers != self._pointers:
                    self._call, self._pointers = self._prepare(pointers, scalars), pointers
                self._call()
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from None
        except RuntimeError as error:
            raise BackendError(str(error).partition("\n")[0]) from None

    def artifacts(self) -> Artifacts:
        return {}

    def _prepare(self, pointers: Sequence[int], scalars: Scalars) -> _Call:
        operands = zip(self._problem.operands, pointers, strict=True)
        tensors = {operand.name: self._tensor(operand, address) for operand, address in operands if operand}
        call: _Call = self._operator.module("aten").stock_call(self._problem, self._platform, tensors, scalars)
        return call

    def _tensor(self, operand: Operand, address: int) -> Tensor:
        if self._platform is CPU:
            memory = torch.frombuffer((ctypes.c_char * operand.nbytes).from_address(address), dtype=torch.uint8)
        else:
            interface = {"data": (address, False), "shape": (operand.nbytes,), "typestr": "|u1", "version": 2}
            memory = torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=self._device)
        return memory.view(getattr(torch, operand.dtype)).as_strided(operand.shape, operand.strides)
