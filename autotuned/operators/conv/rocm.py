"""Convolutions: Find to search, and immediate mode to run a solution by its id, which needs no Find."""

import dataclasses
import logging
import math
import re
from collections.abc import Sequence

from autotuned._native import miopen as native
from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.families import Families
from autotuned.core.plan import Artifacts, Candidate, Plan, Task, aligned
from autotuned.core.problem import Operand, Scalars
from autotuned.devices.rocm.device import RocmDevice
from autotuned.devices.rocm.miopen import abi
from autotuned.devices.rocm.miopen.family import MiopenFamily
from autotuned.devices.rocm.miopen.library import Miopen, StridedCopy
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites.offered import with_rewrites

_log = logging.getLogger("autotuned")

_DIRECTIONS = {"forward": "Forward", "backward_data": "BackwardData", "backward_weight": "BackwardWeights"}
_SLOT_OF_X = {"forward": FIRST, "backward_data": OUT, "backward_weight": SECOND}
_ALGORITHMS = {
    abi.miopenConvolutionAlgoGEMM: "gemm",
    abi.miopenConvolutionAlgoDirect: "direct",
    abi.miopenConvolutionAlgoFFT: "fft",
    abi.miopenConvolutionAlgoWinograd: "winograd",
    abi.miopenConvolutionAlgoImplicitGEMM: "implicit_gemm",
}
# ConvDirectNaiveConvFwd, Bwd and Wrw. Few releases tell a solver's name, but ids are never changed or used again.
_NAIVE_SOLUTIONS = (85, 86, 87)


def families(device: RocmDevice) -> Families:
    return with_rewrites([MiopenConvolution(device.miopen)], device)


class MiopenConvolution(MiopenFamily[Convolution]):
    kind = Convolution

    def _can_compute(self, conv: Convolution) -> bool:
        return super()._can_compute(conv) and not conv.epilogue  # a rewrite splits the epilogue off

    def candidates(self, task: Task[Convolution]) -> list[Candidate]:
        return _find(self._miopen, task, task.computation)

    def heuristics(self, task: Task[Convolution]) -> list[Candidate]:
        """The solutions that MIOpen's databases or its heuristic name."""
        with self._miopen.context(task).using() as handle:
            return _candidates(_describe(self._miopen, task, _evenly_padded(task.computation)).solutions(handle))

    def build(self, task: Task[Convolution], detail: str, artifacts: Artifacts) -> Plan:
        if not (solution := re.fullmatch(r"[a-z_]+-([1-9][0-9]{0,17})", detail)):
            raise self._no_kernel(task, detail)
        return ConvolutionPlan(self._miopen, task, task.computation, int(solution[1]))


def _find(miopen: Miopen, task: Task[Convolution], conv: Convolution) -> list[Candidate]:
    tuning = task.exhaustive or task.policy != TuningPolicy.NONE
    even = _evenly_padded(conv)
    described = _describe(miopen, task, even)
    # In the default mode, Find returns a stored answer where it has one, and else tries only some of its solvers.
    if miopen.has_find_mode:
        described.set_find_mode(abi.miopenConvolutionFindModeNormal)
    sizes = [operand.nbytes for operand in _tensors(even)]
    with miopen.context(task, conv, tuning).using(policy=task.policy) as handle:
        # Find's results replace this list, and keep one solution for each algorithm. Its first stays the heuristic.
        before = described.solutions(handle)
        spare = max(miopen.device.free_memory() * 9 // 10 - sum(sizes), 0)
        nbytes = min(described.find_workspace(handle), task.workspace_limit, spare)
        with miopen.scratch([*sizes, nbytes]) as (first, second, out, workspace):
            try:
                described.find(handle, first, second, out, workspace, nbytes, task.exhaustive)
            except OutOfMemory:
                raise
            except BackendError as error:
                # One solver that does not compile ends the whole Find. The solutions that were known still compete.
                _log.warning("a search has only the solutions that MIOpen's heuristic names: %s", error)
        return _candidates(before + described.solutions(handle))


def _candidates(solutions: list[tuple[int, int]]) -> list[Candidate]:
    candidates = [
        Candidate(f"naive-{solution}", last_resort=True)
        if solution in _NAIVE_SOLUTIONS
        else Candidate(f"{_ALGORITHMS.get(algorithm, 'solution')}-{solution}")
        for solution, algorithm in dict(solutions).items()
    ]
    return sorted(candidates, key=lambda candidate: candidate.last_resort)


def _evenly_padded(conv: Convolution) -> Convolution:
    """MIOpen pads both ends of an axis alike; whatever else `conv` adds or cuts off becomes part of x."""
    ends = list(zip(conv.padding, conv.padding_after, strict=True))
    padding = tuple(max(min(pair), 0) for pair in ends)
    sizes = (size + sum(pair) - 2 * pad for size, pair, pad in zip(conv.x[2:], ends, padding, strict=True))
    return dataclasses.replace(conv, x=(*conv.x[:2], *sizes), padding=padding)


def _tensors(conv: Convolution) -> list[Operand]:
    return [operand for operand in conv.operands if operand]


def _describe(miopen: Miopen, task: Task[Convolution], conv: Convolution) -> native.Convolution:
    # MIOpen has no 1D convolution: it is a 2D one of height 1.
    height = (1,) * (conv.rank == 1)
    shapes = ((*operand.shape[:2], *height, *operand.shape[2:]) for operand in _tensors(conv))
    # Strides don't tell the layout of a tensor with axes of size 1. In 2D MIOpen settles that itself, but not in 3D.
    layout = abi.miopenTensorNDHWC if conv.rank == 3 and conv.channels_last else None
    first, second, out = (miopen.tensor(conv.dtype, shape, conv.strides(shape), layout) for shape in shapes)
    axes = (0,) * len(height) + conv.padding, height + conv.stride, height + conv.dilation
    described = native.Convolution(miopen.api, _DIRECTIONS[conv.direction], first, second, out, *axes, conv.groups)
    described.set_attribute(abi.MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, task.deterministic)
    # Where TF32 is allowed, MIOpen's own default holds, as it does in PyTorch.
    if conv.dtype == "float32" and not conv.allow_tf32:
        miopen.forbid_tf32(described)
    return described


class _Staging:
    """A copy of x, or of its gradient, with the padding that MIOpen can't add."""

    def __init__(self, miopen: Miopen, conv: Convolution, even: Convolution) -> None:
        itemsize = ITEMSIZE[conv.dtype]
        leads = [before - pad for before, pad in zip(conv.padding, even.padding, strict=True)]
        kept = (min(size, room - lead) for size, room, lead in zip(conv.x[2:], even.x[2:], leads, strict=True))
        shared, strides = (*conv.x[:2], *kept), even.strides(even.x)
        self.nbytes = math.prod(even.x) * itemsize
        self._x_bytes = math.prod(conv.x) * itemsize
        self._offset = itemsize * sum(lead * stride for lead, stride in zip(leads, strides[2:], strict=True))
        self._hip = miopen.device.hip
        self._copy = StridedCopy(miopen, conv.dtype, shared, conv.strides(conv.x), strides) if min(shared) > 0 else None

    def load(self, handle: native.Handle, x: int, staged: int, stream: int) -> None:
        self._hip.fill_bytes(staged, 0, self.nbytes, stream)
        if self._copy:
            self._copy.forth(handle, x, staged + self._offset)

    def store(self, handle: native.Handle, staged: int, dx: int, stream: int) -> None:
        self._hip.fill_bytes(dx, 0, self._x_bytes, stream)
        if self._copy:
            self._copy.back(handle, staged + self._offset, dx)


class ConvolutionPlan:
    def __init__(self, miopen: Miopen, task: Task[Convolution], conv: Convolution, solution: int) -> None:
        even = _evenly_padded(conv)
        self._context = miopen.context(task, conv)
        self._described = _describe(miopen, task, even)
        self._solution = solution
        self._slot_of_x = _SLOT_OF_X[conv.direction]
        self._staging = _Staging(miopen, conv, even) if even != conv else None
        # MIOpen never searches here, whatever the policy.
        with self._context.using(policy=task.policy) as handle:
            self._inner_bytes = self._described.prepare(handle, solution)
        self._staged_at = aligned(self._inner_bytes)
        self.workspace = self._staged_at + self._staging.nbytes if self._staging else self._inner_bytes

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        tensors, staging, slot = list(pointers), self._staging, self._slot_of_x
        with self._context.using(stream) as handle:
            if staging:
                tensors[slot] = workspace + self._staged_at
                if slot != OUT:
                    staging.load(handle, pointers[slot], tensors[slot], stream)
            self._described.run(
                handle, self._solution, tensors[FIRST], tensors[SECOND], tensors[OUT], workspace, self._inner_bytes
            )
            if staging and slot == OUT:
                staging.store(handle, tensors[OUT], pointers[OUT], stream)

    def artifacts(self) -> Artifacts:
        return {}
