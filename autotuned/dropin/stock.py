"""PyTorch's own kernel as a candidate, timed on a search's memory."""

import contextlib
import functools
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from autotuned.base import settings
from autotuned.base.errors import OutOfMemory
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.plan import Artifacts, Candidate, Plan, Task
from autotuned.core.problem import Problem, Scalars
from autotuned.dropin.platform import PLATFORMS, C, Platform, by_position, overload_of
from autotuned.dropin.tensor_plan import TensorPlan
from autotuned.search.stock import StockFamily


def stock_family(
    operator: Operator, problem: Problem, device: Device, deterministic: bool = False, owns_settings: bool = False
) -> StockFamily | None:
    """None where this PyTorch has no single operator for the problem, or does not run on the device.

    A process that `owns_settings` runs nothing else, so PyTorch's can be changed to suit each problem.
    """
    platform = next((platform for platform in PLATFORMS if platform.name == device.platform), None)
    if not platform or not (aten := operator.module("aten")).kernels(platform):
        return None
    if not getattr(aten, "has_stock", bool)(problem):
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
        allow_tf32 = getattr(problem, "allow_tf32", None) if has_tf32 else None
        self._arithmetic = deterministic, allow_tf32, getattr(operator.module("aten"), "TF32_SETTING", "conv")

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


class _TorchPlan(TensorPlan):
    """Its results go to tensors of PyTorch's, as they do in a job."""

    def __init__(self, family: _TorchFamily, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        self._family = family

    def _prepare(self, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], Any]:
        family = self._family
        name, *arguments = family.operator.module("aten").stock_call(self._problem, tensors, scalars)
        if callable(name):
            return functools.partial(name, *arguments)
        # This converts the arguments from Python just as the call does, and does nothing else.
        check = functools.partial(C._check_schema_allow_fake_script_object, overload_of(name)._schema)
        convert = functools.partial(by_position(name, check), *arguments)
        family.call_overhead_us = 1e6 * min(timeit.repeat(convert, number=1, repeat=5))
        return functools.partial(family.platform.stock(name), *arguments)
