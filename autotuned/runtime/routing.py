"""The slow paths of a call: checking its tensors against the problem, and finding out what to run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autotuned._native.table import Binding, Route, Running
from autotuned.base.dtypes import INDEX
from autotuned.base.errors import ArgumentError, ArgumentTypeError, OutOfMemory
from autotuned.base.layout import Shape, dense_strides
from autotuned.base.policy import TuningPolicy
from autotuned.core.operator import Operator
from autotuned.core.plan import WORKSPACE_ALIGNMENT
from autotuned.core.problem import Problem
from autotuned.devices.registry import get_device
from autotuned.runtime import capture
from autotuned.runtime.payoff import Prospect
from autotuned.runtime.process import TABLE, process
from autotuned.runtime.scopes import Scope
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import Arithmetic, ProblemSubject
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.runtime.tensors.view import TensorView, any_view, view_of
from autotuned.search.limits import workspace_limit
from autotuned.search.stock import StockFamily

Tensors = tuple[Any, ...]
EMPTY = "empty"  # the one candidate of a problem that has no elements


def is_empty(problem: Problem) -> bool:
    return any(operand.size == 0 for operand in problem.operands if operand)


class ProblemRoute(Route):
    """Calls whose `tensors`, the first of them never None, have the argument names `names`."""

    def __init__(
        self,
        operator: Operator,
        problem: Problem,
        names: Sequence[str],
        tensors: Tensors,
        *,
        handle: Scope | None = None,
        stock: StockFamily | None = None,
        result_strides: Mapping[str, Shape] | None = None,
        arithmetic: Arithmetic | None = None,
        untimed: bool = False,
    ) -> None:
        """`stock`, `result_strides` and `arithmetic` are the drop-in's. An `untimed` call runs no winner.

        With no `names`, the caller launches the plan itself, and its one tensor only tells the device and framework.
        """
        views = _checked_views(problem, dict(zip(names, tensors, strict=True))) if names else {}
        self.problem, self._names, self._handle = problem, names, handle
        self._types = [type(tensor) for tensor in tensors]  # the signature holds their addresses
        self.device = get_device((views[names[0]] if names else view_of("x", tensors[0])).device)
        self._framework = framework_of(type(tensors[0]))
        self.current_stream = self._framework.stream_getter(self.device)
        self.is_capturing = self.device.is_capturing
        self.allocate_workspace = self._framework.byte_allocator(self.device)
        self.memory_errors = self._framework.memory_errors
        self.wrap = self._framework.result_wrapper(tensors[0])
        self.copies: dict[int, Shape] = {}  # the slots that get a tensor of their own, with its strides
        marks = arithmetic is None  # under the drop-in, PyTorch has done whatever its own kernel needs
        self.bindings = tuple(
            self._bind(slot, views, tensors, result_strides or {}, marks)
            for slot in range(len(problem.operands) if names else 0)
        )
        arithmetic = arithmetic or Arithmetic(*self._framework.settings(self.device))
        self.subject = ProblemSubject(operator, problem, self.device, stock, arithmetic, self._framework)
        self._untimed = untimed

    def resolve(self, tensors: Tensors) -> tuple[Running, bool]:
        if is_empty(self.problem):
            return Running(EMPTY, lambda *launch: None), True
        if self._untimed:
            return Running(*self.subject.default(workspace_limit(), (), (), TuningPolicy.NONE)[:3]), True
        return self.attend()

    @property
    def state(self) -> ProblemState:
        if not isinstance(self.slot, ProblemState) or self.slot.evicted:
            self.version, self.slot = -1, process().problems.state(self.subject)
        return self.slot

    def attend(self, differentiated: bool = False, prospect: Prospect | None = None) -> tuple[Running, bool]:
        """Returns what runs and whether that is a hit. Once nothing is left to do, calls skip Python."""
        state, epoch = self.state, TABLE.epoch
        self.version = -1
        hit, settled = process().attend(state, self._handle, differentiated, prospect)
        with state.lock:
            running = state.choose()
            if settled and state.is_chosen:
                self.version, self.epoch = state.version, epoch
        return running, hit

    def with_less_workspace(self, failed: Running) -> Running:
        if not isinstance(self.slot, ProblemState):
            raise OutOfMemory(f"{failed.name} needs {failed.workspace} bytes of workspace; use another candidate")
        return self.slot.with_less_workspace(failed)

    def refuse_overlap(self, tensors: Tensors, written: int, other: int) -> None:
        names = self._names[written], self._names[other]
        if view_of(names[0], tensors[written]).overlaps(view_of(names[1], tensors[other])):
            raise ArgumentError(f"{names[0]} overlaps {names[1]} in memory; give {names[0]} memory of its own")

    def checked_workspace(self, workspace: Any, running: Running, tensors: Tensors) -> int:
        view = any_view("workspace", workspace)
        if view.device != self.device.name or view.read_only or not view.has_strides(dense_strides(view.shape)):
            raise ArgumentError(f"workspace must be a contiguous, writable tensor on {self.device.name}")
        for name, tensor in zip(self._names, tensors, strict=True):
            if tensor is not None and view.overlaps(view_of(name, tensor)):
                raise ArgumentError(f"workspace overlaps {name} in memory; give it memory of its own")
        if view.nbytes < reported_workspace(running.workspace):
            raise ArgumentError(
                f"workspace has {view.nbytes} bytes, but {running.name} needs {reported_workspace(running.workspace)}; "
                "allocate what workspace_size() says, or pass None"
            )
        return view.address + -view.address % WORKSPACE_ALIGNMENT

    def note_capture(self, stream: int) -> None:
        capture.note(self.device, stream, self._framework.stream_owner(self.device))

    def keep_for_graph(self, running: Running, workspace: Any, operands: list[Any]) -> None:
        capture.keep(running, *([] if self._framework.pools_for_graphs else [workspace, *operands]))

    def _bind(
        self, slot: int, views: dict[str, TensorView], tensors: Tensors, strides: Mapping[str, Shape], marks: bool
    ) -> Binding:
        operand = self.problem.operands[slot]
        if operand is None:
            return Binding()
        reads, writes = operand.access != "write", operand.access != "read"
        view, must_clear = views.get(operand.name), not reads and is_empty(self.problem)
        source = self._names.index(operand.name) if view else -1
        framework = framework_of(type(tensors[source])) if view else self._framework
        marker = framework.change_marker() if marks else None
        if view and not must_clear and (view.can_stand_for(operand, self.device.alignment) or not view.nbytes):
            return Binding(source, reads=reads, writes=writes, mark_changed=marker)
        self.copies[slot] = layout = strides.get(operand.name, operand.strides)
        allocate = framework.allocator(operand.shape, layout, operand.dtype, self.device)
        if must_clear:
            allocate = functools.partial(_zeros, allocate)
        return Binding(source, allocate, framework.copy, reads, writes, marker)


def reported_workspace(nbytes: int) -> int:
    """What a user has to allocate: a plan's need, and room to align whatever address their allocator gives."""
    return nbytes and nbytes + WORKSPACE_ALIGNMENT


def _zeros(allocate: Callable[[], Any]) -> Any:
    tensor = allocate()
    tensor[...] = 0
    return tensor


def _checked_views(problem: Problem, tensors: dict[str, Any]) -> dict[str, TensorView]:
    operands = {operand.name: operand for operand in problem.operands if operand}
    indices = {name for name, operand in operands.items() if operand.dtype == INDEX}
    views = {
        name: (any_view if name in indices else view_of)(name, tensor)
        for name, tensor in tensors.items()
        if tensor is not None
    }
    for name, operand in operands.items():
        if name not in views and operand.access != "write":
            raise ArgumentTypeError(f"{name} is None, but {problem} needs it; pass a tensor of shape {operand.shape}")
    first, leader = next(iter(views.items()))
    for name, view in views.items():
        if name not in operands:
            raise ArgumentError(f"{name} was given, but {problem} has none; leave it out, or pose the problem with it")
        operand = operands[name]
        if view.device != leader.device:
            raise ArgumentError(f"{name} is on {view.device} and {first} on {leader.device}; move them to one device")
        # Batch norm's vectors are wider than 16-bit data, but may be given in its type.
        if view.dtype not in (operand.dtype, operands[first].dtype):
            raise ArgumentTypeError(f"{name} has dtype {view.dtype}; convert it to {operand.dtype}")
        if view.shape != operand.shape:
            raise ArgumentError(f"{name} has shape {view.shape}; {problem} needs it to have shape {operand.shape}")
        if operand.access != "read" and view.read_only:
            raise ArgumentError(f"{name} is read-only; pass a writable tensor")
        if operand.access != "read" and view.repeats_elements:
            raise ArgumentError(f"{name} has elements that share memory, as a broadcast has; pass a copy")
    return views
