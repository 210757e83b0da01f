"""Offering PyTorch's calls to the plan table, which declines all that it can't run as PyTorch would."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import has_torch_function

from autotuned._native.table import Dispatched, Route, Spare
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError, DeviceLost, OutOfMemory
from autotuned.base.layout import Shape
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.problem import Problem
from autotuned.devices.registry import get_device
from autotuned.dropin import optimizer_steps as steps
from autotuned.dropin.platform import C
from autotuned.dropin.stock import stock_family
from autotuned.runtime.routing import ProblemRoute, Tensors, is_empty
from autotuned.runtime.tensors.view import view_of
from autotuned.runtime.tuner import TABLE

_log = logging.getLogger("autotuned")

_SPARE_BYTES = 16 << 20

# Options begin with the platform's settings.
Options = tuple[Any, ...]
Planner = Callable[[Tensors, Options], Route]


class Declined(Exception):
    """The call is PyTorch's to run, or to refuse."""


class TorchRoute(ProblemRoute):
    def __init__(
        self,
        operator: Operator,
        problem: Problem,
        names: Sequence[str],
        tensors: Tensors,
        options: Options,
        strides: Mapping[str, Shape],
    ) -> None:
        """A tensor that the problem does not name only tells the call's layout."""
        if is_empty(problem):
            raise Declined("it is empty")
        used = {operand.name for operand in problem.operands if operand}
        tensors = tuple(tensor if name in used else None for name, tensor in zip(names, tensors, strict=True))
        stock = stock_family(operator, problem, get_device(view_of(names[0], tensors[0]).device))
        super().__init__(
            operator, problem, names, tensors, stock=stock, deterministic=options[0][1], result_strides=strides
        )
        self.spare = _spare_workspace(self.device)

    def is_differentiated(self, tensors: Tensors) -> bool:
        # A Function's forward, as in torch.compile and checkpointing, runs with both gradient modes off.
        in_function = not C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        recorded = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
        return in_function or recorded or steps.in_backward()


@functools.cache
def _spare_workspace(device: Device) -> Spare:
    """Allocating one costs the host as much as a launch. Kept in PyTorch's pool, it could pin gigabytes there."""

    def allocate(nbytes: int) -> int:
        try:
            with device.outside_capture():
                return device.allocate(nbytes)
        except OutOfMemory:
            return 0

    return Spare(_SPARE_BYTES, allocate)


def planner(plan: Planner) -> Planner:
    """Makes a call that can't be planned one to decline, so that any error comes from PyTorch."""

    def plan_or_decline(tensors: Tensors, options: Options) -> Route:
        try:
            if not options[0][0]:
                raise Declined("its vendor's library is turned off")
            # Workers meet ever new sizes, and would search beside each other.
            if torch.utils.data.get_worker_info():
                raise Declined("this is a DataLoader's worker")
            return plan(tensors, options)
        except BackendError as error:
            _warn_once(str(error))
        except (Declined, ArgumentError, ArgumentTypeError, RuntimeError) as reason:
            _log.debug("a call is left to PyTorch: %s", reason)
        return Route()

    return plan_or_decline


def _is_left_to_pytorch(error: Exception) -> bool:
    if isinstance(error, DeviceLost) or not isinstance(error, ArgumentError | BackendError):
        return False
    _warn_once(str(error))
    return True


offer = Dispatched(TABLE, has_torch_function, C.DisableTorchFunction, _is_left_to_pytorch).offer


@functools.lru_cache(maxsize=100)
def _warn_once(cause: str) -> None:
    _log.warning("PyTorch's kernel runs instead of a tuned one: %s", cause)
