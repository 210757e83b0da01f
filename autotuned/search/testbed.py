"""Tensors of the search's own to try candidates on. The caller's may hold zeros, and must not be touched."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from autotuned.base.dtypes import INDEX, Array, decode, encode
from autotuned.base.errors import OutOfMemory
from autotuned.core.device import Device
from autotuned.core.plan import WORKSPACE_ALIGNMENT, Plan, aligned
from autotuned.core.problem import Check, Expected, Operand, Problem

# Lends bytes from the framework's pool: their address, and the object that keeps them.
Lender = Callable[[int], tuple[int, object]]

_GUARD_BYTES = 4096
_GUARD = 0xA5
_POISON = 0xFF  # NaN in every dtype
# Primes, one for each slot, so that no stride or wrapped index lands on the same values again.
_PERIODS = (65521, 65519, 65497, 65479, 65449, 65447, 65437, 65423, 65419, 65413, 65407, 65393)
_COPY_ALIGNMENT = 16  # in elements, of the copies that spread a pattern


class _Pattern:
    """Random values that repeat, so that the host knows every element of a tensor that it could not hold."""

    def __init__(
        self, operand: Operand, period: int, values: tuple[float, float] | Array, rng: np.random.Generator
    ) -> None:
        if isinstance(values, tuple):
            centre, spread = values
            values = rng.uniform(centre - spread, centre + spread, min(period, operand.span))
        self._operand, self._stored = operand, encode(values, operand.dtype)
        # One period for each axis, so that offsets can be reduced axis by axis.
        self._values = np.tile(decode(self._stored, operand.dtype).astype(np.float64), len(operand.shape))

    def __call__(self, *indices: Array | int) -> Array:
        parts = (
            (np.asarray(index) * stride % len(self._stored)).astype(np.int32)
            for index, stride in zip(indices, self._operand.strides, strict=True)
        )
        # Summed from the smallest, so that only the last sum has the full size.
        offsets = functools.reduce(np.add, sorted(parts, key=np.size))
        return np.asarray(self._values.take(offsets))

    def set_middle(self, device: Device, address: int, value: float | None) -> None:
        """Overwrite the element in the middle of every axis, or with None restore it."""
        middle = [size // 2 for size in self._operand.shape]
        stored = encode(np.array([self(*middle) if value is None else value]), self._operand.dtype)
        offset = sum(index * stride for index, stride in zip(middle, self._operand.strides, strict=True))
        device.copy(address + offset * stored.itemsize, stored.ctypes.data, stored.itemsize)

    def upload(self, device: Device, address: int) -> None:
        head = np.resize(self._stored, min(self._operand.span, math.lcm(_COPY_ALIGNMENT, len(self._stored))))
        device.copy(address, head.ctypes.data, head.nbytes)
        done = head.nbytes
        while done < self._operand.nbytes:
            more = min(done, self._operand.nbytes - done)
            device.copy(address + done, address, more)
            done += more


class Testbed(contextlib.ExitStack):
    """One problem's operands and a workspace, between guard bytes, freed on exit."""

    def __init__(self, problem: Problem, device: Device, lender: Lender | None) -> None:
        super().__init__()
        self._problem, self._device, self._lender = problem, device, lender
        self._operands = {slot: operand for slot, operand in enumerate(problem.operands) if operand}
        self._workspace = 0
        address = self._allocate(sum(aligned(operand.nbytes) + 2 * _GUARD_BYTES for operand in self._operands.values()))
        self._pointers = [0] * len(problem.operands)
        for slot, operand in self._operands.items():
            self._pointers[slot] = address + _GUARD_BYTES
            address += aligned(operand.nbytes) + 2 * _GUARD_BYTES

    def reserve_workspace(self, nbytes: int) -> None:
        self._workspace = self._allocate(nbytes + 2 * _GUARD_BYTES) + _GUARD_BYTES

    @np.errstate(all="ignore")  # the program may have asked NumPy to raise on underflow
    def load(self, check: Check) -> None:
        rng = np.random.default_rng(0)
        self._scalars, self._finite, self._check_name = check.scalars, check.finite, check.name
        self._patterns = {
            slot: _Pattern(self._operands[slot], _PERIODS[slot], values, rng) for slot, values in check.inputs.items()
        }
        for slot, pattern in self._patterns.items():
            pattern.upload(self._device, self._pointers[slot])
        self._expected = list(self._problem.expected(dict(self._patterns), check.scalars, rng))

    def elsewhere(self) -> "Testbed":
        """The loaded inputs in other memory, to time on. It is freed with this one."""
        other = self.enter_context(Testbed(self._problem, self._device, None))
        other._workspace, other._scalars = self._workspace, self._scalars
        for slot, pattern in self._patterns.items():
            pattern.upload(self._device, other._pointers[slot])
        return other

    def runner(self, plan: Plan) -> Callable[[], None]:
        return functools.partial(plan.run, self._pointers, self._workspace, 0, self._scalars)

    def allocating_runner(self, plan: Plan, allocate: Lender) -> Callable[[], None]:
        """Its results and workspace get new memory for each run, whose page faults are much of a CPU kernel's time."""
        written = {slot: operand.nbytes for slot, operand in self._operands.items() if operand.access == "write"}

        def run() -> None:
            pointers, owners = list(self._pointers), []
            for slot, nbytes in written.items():
                pointers[slot], owner = allocate(nbytes)
                owners.append(owner)
            workspace, owner = allocate(plan.workspace + WORKSPACE_ALIGNMENT) if plan.workspace else (0, None)
            plan.run(pointers, aligned(workspace), 0, self._scalars)

        return run

    @np.errstate(all="ignore")
    def spoiled_by(self, value: float, plan: Plan) -> int:
        """How many results are not finite when one element in the middle of each tensor of data is `value`."""
        data = {slot: op for slot, op in self._operands.items() if slot == 0 or op.name in ("x", "dy")}
        self.reset(plan)
        for slot in data:
            self._patterns[slot].set_middle(self._device, self._pointers[slot], value)
        self.runner(plan)()
        for slot in data:
            self._patterns[slot].set_middle(self._device, self._pointers[slot], None)
        return sum(self._nonfinite(slot) for slot, operand in self._operands.items() if operand.access != "read")

    def _nonfinite(self, slot: int) -> int:
        operand = self._operands[slot]
        scanned_as = "float64" if operand.dtype == INDEX else operand.dtype  # poison is NaN, and no index is
        gaps = operand.span - operand.size if operand.access == "write" else 0  # which must keep their poison
        return self._device.count_nonfinite(self._pointers[slot], scanned_as, operand.span) - gaps

    def reset(self, plan: Plan) -> None:
        """Poison all that `plan` has to write, and restore what it updates."""
        for slot, operand in self._operands.items():
            if operand.access == "write":
                self._device.fill(self._pointers[slot], _POISON, operand.nbytes)
            elif operand.access == "update":
                self._patterns[slot].upload(self._device, self._pointers[slot])
        if plan.workspace:
            self._device.fill(self._workspace, _POISON, plan.workspace)
        for _, guard in self._guards(plan):
            self._device.fill(guard, _GUARD, _GUARD_BYTES)

    @np.errstate(all="ignore")
    def fault(self, plan: Plan) -> str | None:
        """What is wrong with the results of the one run since `reset`."""
        device = self._device
        for name, guard in self._guards(plan):
            if (device.read(guard, "uint8", _GUARD_BYTES) != _GUARD).any():
                return f"wrote outside {name}"
        for slot, operand in self._operands.items():
            if operand.access != "read" and self._finite and self._nonfinite(slot):
                return f"left elements of {operand.name} unwritten, infinite or NaN"
        if self._check_name in getattr(plan, "excused_from", ()):
            return None
        return next(filter(None, map(self._mismatch, self._expected)), None)

    def _mismatch(self, expected: Expected) -> str | None:
        operand = self._operands[expected.slot]
        offsets = np.asarray(sum(i * stride for i, stride in zip(expected.indices, operand.strides, strict=True)))
        stored = self._device.gather(self._pointers[expected.slot], operand.dtype, offsets.ravel())
        got = decode(stored, operand.dtype).reshape(offsets.shape)
        if not self._finite:
            lost = np.isnan(expected.values) & ~np.isnan(got)
            return f"turned a NaN into a number in {operand.name}" if lost.any() else None
        excess = np.asarray(abs(got - expected.values) - expected.tolerance)
        if excess.max() <= 0:
            return None
        worst = excess.argmax()
        wanted = np.broadcast_to(expected.values, got.shape).flat[worst]
        return f"wrong result: {operand.name} has {got.flat[worst]:.6g} where float64 gives {wanted:.6g}"

    def _guards(self, plan: Plan) -> Iterator[tuple[str, int]]:
        regions = [
            (op.name, self._pointers[slot], op.nbytes) for slot, op in self._operands.items() if op.access != "read"
        ]
        for name, address, nbytes in [*regions, ("its workspace", self._workspace, plan.workspace)]:
            yield name, address - _GUARD_BYTES
            yield name, address + nbytes

    def _allocate(self, nbytes: int) -> int:
        try:
            # An overcommitting host would say yes, and kill the process later.
            if nbytes > self._device.free_memory():
                raise OutOfMemory(f"{self._device.name} has less than {nbytes} bytes free")
            address = self._device.allocate(nbytes)
        except OutOfMemory:
            if self._lender is None:
                raise
            address, owner = self._lender(nbytes + WORKSPACE_ALIGNMENT)
            self.callback(lambda _: None, owner)
            return aligned(address)
        self.callback(self._device.free, address)
        return address
