"""PyTorch's own kernel as a candidate, timed on a search's memory."""

import contextlib
import ctypes
import functools
import timeit
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base import settings
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Candidate, Plan, Task
from autotuned.core.problem import Operand, Problem, Scalars
from autotuned.dropin.platform import CPU, PLATFORMS, C, Platform
from autotuned.search.stock import StockFamily


def stock_family(
    operator: Operator, problem: Problem, device: Device, deterministic: bool = False, owns_settings: bool = False
) -> StockFamily | None:
    """None where this PyTorch has no single operator for the problem, or does not run on the device.

    A process that `owns_settings` runs nothing else, so PyTorch's can be changed to suit each problem.
    """
    platform = next((platform for platform in PLATFORMS if platform.name == device.platform), None)
    if not (platform and operator.in_dropin and getattr(operator.module("aten"), "has_stock", bool)(problem)):
        return None
    deterministic = deterministic or settings.get("FLAGS_cudnn_deterministic")
    return _TorchFamily(operator, problem, platform, deterministic, owns_settings)


class _TorchFamily(StockFamily):
    name = f"torch.{torch.__version__}"

    def __init__(
        self, operator: Operator, problem: Problem, platform: Platform, deterministic: bool, owns_settings: bool
    ) -> None:
        self.operator, self.problem, self.platform, self._owns_settings = operator, problem, platform, owns_settings
        self.kind, self.candidate = type(problem.computation), f"{self.name}/{problem.group}"
        has_tf32 = getattr(problem, "dtype", None) == "float32"
        self._arithmetic = deterministic, getattr(problem, "allow_tf32", None) if has_tf32 else None

    def candidates(self, task: Task[Any]) -> list[Candidate]:
        return [Candidate(self.problem.group)]

    def build(self, task: Task[Any], detail: str, artifacts: Artifacts) -> Plan:
        return _TorchPlan(self, type(self.problem)(**self.problem.stored_fields()), task.device)

    def can_run(self) -> bool:
        return self._owns_settings or self.platform.is_set_to(*self._arithmetic)

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        """A search may start inside any of the program's contexts."""
        arithmetic = self.platform.set_to(*self._arithmetic) if self._owns_settings else contextlib.nullcontext()
        with C._DisableAutocast(), C._DisableTorchDispatch(), C.DisableTorchFunction(), torch.no_grad(), arithmetic:
            yield

    def allocate(self, nbytes: int) -> tuple[int, object]:
        try:
            memory = C._dynamo.guards._empty_strided_cpu((nbytes,), (1,), torch.uint8)
        except RuntimeError as error:
            raise OutOfMemory(str(error)) from None
        return memory.data_ptr(), memory


class _TorchPlan:
    """Its results go to tensors of PyTorch's, as they do in a job."""

    workspace = 0

    def __init__(self, family: _TorchFamily, problem: Problem, device: Device) -> None:
        self._family, self._problem, self._device = family, problem, device
        self._pointers: Sequence[int] = ()
        self._call: Callable[[], Any]

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        try:
            if pointers is not self._pointers:
                self._call, self._pointers = self._prepare(pointers, scalars), pointers
            self._call()
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from None
        except RuntimeError as error:
            raise BackendError(str(error).partition("\n")[0]) from None

    def artifacts(self) -> Artifacts:
        return {}

    def _prepare(self, pointers: Sequence[int], scalars: Scalars) -> Callable[[], Any]:
        family, operands = self._family, zip(self._problem.operands, pointers, strict=True)
        tensors = {operand.name: self._tensor(operand, address) for operand, address in operands if operand}
        name, *arguments = family.operator.module("aten").stock_call(self._problem, tensors, scalars)
        # This converts the arguments from Python just as the call does, and does nothing else.
        schema = getattr(torch.ops.aten, name).default._schema
        convert = functools.partial(C._check_schema_allow_fake_script_object, schema, *arguments)
        family.call_overhead_us = 1e6 * min(timeit.repeat(convert, number=1, repeat=5))
        return functools.partial(family.platform.stock(name), *arguments)

    def _tensor(self, operand: Operand, address: int) -> Tensor:
        if self._family.platform is CPU:
            memory = torch.frombuffer((ctypes.c_char * operand.nbytes).from_address(address), dtype=torch.uint8)
        else:
            interface = {"data": (address, False), "shape": (operand.nbytes,), "typestr": "|u1", "version": 2}
            holder = types.SimpleNamespace(__cuda_array_interface__=interface)
            memory = torch.as_tensor(holder, device=f"cuda:{self._device.ordinal}")
        return memory.view(getattr(torch, operand.dtype)).as_strided(operand.shape, operand.strides)
