"""The slow paths of a call: checking its tensors against the problem, and asking the tuner what to run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autotuned._native.table import Binding, Route, Running
from autotuned.base.dtypes import INDEX
from autotuned.base.errors import ArgumentError, ArgumentTypeError, OutOfMemory
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.operator import Operator
from autotuned.core.plan import WORKSPACE_ALIGNMENT, Family
from autotuned.core.problem import Operand, Problem
from autotuned.devices.registry import get_device
from autotuned.runtime import capture
from autotuned.runtime.scopes import Scope
from autotuned.runtime.state import Entry
from autotuned.runtime.subject import ProblemSubject
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.runtime.tensors.view import TensorView, any_view, view_of
from autotuned.runtime.tuner import TABLE, tuner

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
        stock: Family[Any] | None = None,
        deterministic: bool = False,
        result_strides: Mapping[str, Shape] | None = None,
    ) -> None:
        """The last three are a framework's: its own kernel, its setting, and its strides along axes of size 1."""
        views = _checked_views(problem, dict(zip(names, tensors, strict=True)))
        self.problem, self._names, self._handle = problem, names, handle
        self._types = [type(tensor) for tensor in tensors]  # the signature holds their addresses
        self.device = get_device(views[names[0]].device)
        self._framework = framework_of(type(tensors[0]))
        self.current_stream = self._framework.stream_getter(self.device)
        self.is_capturing = self.device.is_capturing
        self.allocate_workspace = self._framework.byte_allocator(self.device)
        self.memory_errors = self._framework.memory_errors
        self.wrap = self._framework.result_wrapper(tensors[0])
        self.bindings = tuple(self._bind(operand, views, tensors, result_strides or {}) for operand in problem.operands)
        lender = None if self.device.name == "cpu" else self._borrow
        self.subject = ProblemSubject(operator, problem, self.device, stock, deterministic, lender)

    def is_differentiated(self, tensors: Tensors) -> bool:
        """Whether the call belongs to a training step, whose end is a better time to search."""
        return False

    def resolve(self, tensors: Tensors) -> tuple[Running, bool]:
        if is_empty(self.problem):
            return Running(EMPTY, lambda *launch: None), True
        entry, epoch = self.slot, TABLE.epoch
        if not isinstance(entry, Entry) or entry.evicted:
            entry = tuner().entry(self.subject)
        self.version, self.slot = -1, entry
        hit, settled = tuner().attend(entry, self._handle, self.is_differentiated(tensors))
        with entry.lock:
            running = entry.choose()
            if settled:
                self.version, self.epoch = entry.version, epoch
        return running, hit

    def with_less_workspace(self, failed: Running) -> Running:
        if not isinstance(self.slot, Entry):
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

    def _borrow(self, nbytes: int) -> tuple[int, object]:
        try:
            memory = self.allocate_workspace(nbytes)
        except self.memory_errors:
            raise OutOfMemory(f"neither the driver nor the framework has {nbytes} bytes free") from None
        return TABLE.reader(memory).describe(memory)[0], memory

    def _bind(
        self, operand: Operand | None, views: dict[str, TensorView], tensors: Tensors, strides: Mapping[str, Shape]
    ) -> Binding:
        if operand is None:
            return Binding()
        reads, writes = operand.access != "write", operand.access != "read"
        view, must_clear = views.get(operand.name), not reads and is_empty(self.problem)
        source = self._names.index(operand.name) if view else -1
        if view and not must_clear and (view.can_stand_for(operand, self.device.alignment) or not view.nbytes):
            return Binding(source, reads=reads, writes=writes)
        framework = framework_of(type(tensors[source])) if view else self._framework
        layout = strides.get(operand.name, operand.strides)
        allocate = framework.allocator(operand.shape, layout, operand.dtype, self.device)
        if must_clear:
            allocate = functools.partial(_zeros, allocate)
        return Binding(source, allocate, framework.copy, reads, writes)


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
