"""A plan that runs PyTorch's operators on a search's memory."""

import ctypes
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.device import Device
from autotuned.core.plan import Artifacts
from autotuned.core.problem import Operand, Problem, Scalars


class TensorPlan(ABC):
    workspace = 0

    def __init__(self, problem: Problem, device: Device) -> None:
        self._problem, self._device = problem, device
        self._pointers: Sequence[int] = ()
        self._scalars: Scalars = ()
        self._call: Callable[[], Any]

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        try:
            if pointers is not self._pointers or scalars != self._scalars:
                operands = zip(self._problem.operands, pointers, strict=True)
                tensors = {operand.name: self._tensor(operand, address) for operand, address in operands if operand}
                self._call, self._pointers, self._scalars = self._prepare(tensors, scalars), pointers, scalars
            self._call()
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from None
        except RuntimeError as error:
            raise BackendError(str(error).partition("\n")[0]) from None

    def artifacts(self) -> Artifacts:
        return {}

    @abstractmethod
    def _prepare(self, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], Any]:
        """What to call for each run on these operands. Only that is timed."""

    def _tensor(self, operand: Operand, address: int) -> Tensor:
        if self._device.name == "cpu":
            memory = torch.frombuffer((ctypes.c_char * operand.nbytes).from_address(address), dtype=torch.uint8)
        else:
            interface = {"data": (address, False), "shape": (operand.nbytes,), "typestr": "|u1", "version": 2}
            holder = types.SimpleNamespace(__cuda_array_interface__=interface)
            memory = torch.as_tensor(holder, device=f"cuda:{self._device.ordinal}")
        return memory.view(getattr(torch, operand.dtype)).as_strided(operand.shape, operand.strides)
