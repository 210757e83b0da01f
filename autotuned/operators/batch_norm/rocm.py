"""Batch norm. MIOpen picks the kernel itself, at a problem's first run, and tunes it then if the policy says so."""

import math
from collections.abc import Sequence

from autotuned._native.miopen import Handle
from autotuned.base.dtypes import EPSILON, ITEMSIZE
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.base.layout import dense_strides
from autotuned.base.policy import TuningPolicy
from autotuned.core.families import Families
from autotuned.core.plan import Artifacts, Candidate, Plan, Task, aligned
from autotuned.core.problem import Scalars
from autotuned.devices.rocm.device import RocmDevice
from autotuned.devices.rocm.miopen import abi
from autotuned.devices.rocm.miopen.family import MiopenFamily
from autotuned.devices.rocm.miopen.library import Context, Miopen
from autotuned.operators.batch_norm.problem import BatchNormProblem

_BITS_OF_ONE = 0x3F800000
_CENTRED = "-centred"
# A mean this many deviations from zero is subtracted. Nearly all values then lie within a factor of two of it.
_FAR_DEVIATIONS = 8


def families(device: RocmDevice) -> Families:
    return [MiopenBatchNorm(device.miopen)]


class MiopenBatchNorm(MiopenFamily[BatchNormProblem]):
    kind = BatchNormProblem

    def candidates(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        tune(self._miopen, task, task.computation)
        return self.heuristics(task)

    def heuristics(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        return variants(task.computation)

    def build(self, task: Task[BatchNormProblem], detail: str, artifacts: Artifacts) -> Plan:
        if all(detail != variant.detail for variant in variants(task.computation)):
            raise self._no_kernel(task, detail)
        # Of all the policies, only this one acts without a search, and is safe on the caller's tensors.
        cleaning = task.policy == TuningPolicy.DB_CLEAN
        context = _context(self._miopen, task, task.computation, tuning=cleaning)
        return BatchNormPlan(context, task.computation, detail, task.policy if cleaning else TuningPolicy.NONE)


def variants(problem: BatchNormProblem) -> list[Candidate]:
    """MIOpen's own call, then ways around what some releases get wrong.

    "rows" shows channels-last data as channels-first with one position, for those without NHWC kernels.
    "centred" subtracts the mean beforehand, for those that take the variance as E[x²] - E[x]².
    """
    details = ["spatial", "rows"] if problem.channels_last else ["spatial"]
    if problem.direction == "forward" and problem.training:
        details += [detail + _CENTRED for detail in details]
    # MIOpen tells that it lacks a kernel only when it is asked to run it.
    own = Candidate("spatial", suspect=problem.channels_last)
    return [own, *(Candidate(detail, last_resort=True) for detail in details[1:])]


def tune(miopen: Miopen, task: Task[BatchNormProblem], problem: BatchNormProblem) -> None:
    """Run once under the task's policy, on tensors of our own. The handle keeps the kernel that MIOpen settles on."""
    policy = TuningPolicy.SEARCH if task.exhaustive and task.policy == TuningPolicy.NONE else task.policy
    if policy == TuningPolicy.NONE:
        return
    context = _context(miopen, task, problem, tuning=True)
    for variant in variants(problem):
        plan = BatchNormPlan(context, problem, variant.detail, policy)
        sizes = [operand.nbytes if operand else 0 for operand in problem.operands]
        with miopen.scratch([*sizes, plan.workspace]) as (*pointers, workspace):
            try:
                plan.run(pointers, workspace, 0, problem.scalars)
            except (OutOfMemory, DeviceLost):
                raise
            except BackendError:
                continue  # the search meets the same error, and records it
        return


def _context(miopen: Miopen, task: Task[BatchNormProblem], problem: BatchNormProblem, tuning: bool) -> Context:
    """Before MIOpen 3.3, a handle runs one layout's kernel on the other's data of the same shape."""
    return miopen.context(task, (problem.input, problem.dtype, problem.direction), tuning, apart=problem.channels_last)


class BatchNormPlan:
    """The workspace holds three vectors (ones, zeros, a spare), and then the centred x."""

    def __init__(self, context: Context, problem: BatchNormProblem, detail: str, first_policy: TuningPolicy) -> None:
        self._context = context
        self._hip = context.miopen.device.hip
        self._problem = problem
        self._policy = first_policy
        batch, channels, *spatial = problem.input
        if detail.startswith("rows"):
            shape, strides = (problem.reduction_length, channels, 1, 1), None
        else:
            shape = (batch, channels, math.prod(spatial[:-1]), math.prod(spatial[-1:]))
            strides = dense_strides(shape, problem.channels_last)
        self._data = context.miopen.tensor(problem.dtype, shape, strides)
        self._vector = context.miopen.tensor("float32", (1, channels, 1, 1))
        self._vector_bytes = channels * ITEMSIZE["float32"]
        self._pitch = aligned(self._vector_bytes)
        self._centred = detail.endswith(_CENTRED)
        plain = problem.training and problem.weight and problem.bias and not self._centred
        centred_bytes = self._centred * math.prod(problem.input) * ITEMSIZE[problem.dtype]
        self.workspace = 0 if plain else 3 * self._pitch + centred_bytes

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        vectors = workspace, workspace + self._pitch, workspace + 2 * self._pitch
        policy, self._policy = self._policy, TuningPolicy.NONE
        with self._context.using(stream, policy) as handle:
            if self.workspace:
                self._hip.fill_words(vectors[0], _BITS_OF_ONE, self._problem.input[1], stream)
                self._hip.fill_bytes(vectors[1], 0, self._vector_bytes, stream)
            if self._problem.direction == "backward":
                self._backward(handle, pointers, vectors, scalars)
            elif self._problem.training:
                self._train(handle, pointers, vectors, scalars)
            else:
                self._infer(handle, pointers, vectors, scalars, stream)

    def _train(self, handle: Handle, pointers: Sequence[int], vectors: Sequence[int], scalars: Scalars) -> None:
        x, running_mean, running_var, weight, bias, y, mean, inv_std = pointers
        (ones, zeros, pivot), (momentum, eps) = vectors, scalars
        data, vector = self._data, self._vector
        if self._centred:
            centred = pivot + self._pitch
            handle.batch_norm_training(data, vector, x, y, ones, zeros, 0, 0, mean, inv_std, 0, eps)
            self._choose_pivot(handle, mean, inv_std, ones, pivot)
            handle.batch_norm_inference(data, vector, x, centred, ones, zeros, pivot, ones, 0)
            x = centred
        handle.batch_norm_training(
            data, vector, x, y, weight or ones, bias or zeros, running_mean, running_var, mean, inv_std, momentum, eps
        )
        if self._centred:
            handle.transform(vector, pivot, vector, mean, 1, 1)
            if running_mean:
                handle.transform(vector, pivot, vector, running_mean, momentum, 1)

    def _choose_pivot(self, handle: Handle, mean: int, inv_std: int, ones: int, pivot: int) -> None:
        """What can be subtracted from x without rounding: a far mean in x's precision, else 0. Spoils its inputs."""
        vector, is_far = self._vector, inv_std
        handle.combine(abi.miopenTensorOpMul, vector, inv_std, vector, mean, is_far)
        handle.combine(abi.miopenTensorOpMul, vector, is_far, vector, is_far, is_far)
        handle.transform(vector, ones, vector, is_far, -(_FAR_DEVIATIONS**2), 1)
        handle.activate(abi.miopenActivationCLIPPEDRELU, 1, vector, is_far)
        handle.combine(abi.miopenTensorOpMul, vector, mean, vector, is_far, pivot)
        # Veltkamp's splitting: with c = (2^s + 1) * p, c - (c - p) is p without its last s bits.
        handle.transform(vector, pivot, vector, mean, EPSILON[self._problem.dtype] / EPSILON["float32"] + 1)
        for _ in range(2):
            handle.transform(vector, mean, vector, pivot, 1, -1)

    def _infer(
        self, handle: Handle, pointers: Sequence[int], vectors: Sequence[int], scalars: Scalars, stream: int
    ) -> None:
        x, running_mean, running_var, weight, bias, y, mean, inv_std = pointers
        (ones, zeros, _), (_, eps) = vectors, scalars
        data, vector = self._data, self._vector
        handle.batch_norm_inference(data, vector, x, y, weight or ones, bias or zeros, running_mean, running_var, eps)
        # Normalising ones gives the inverse deviation.
        handle.batch_norm_inference(vector, vector, ones, inv_std, ones, zeros, zeros, running_var, eps)
        self._hip.copy_on_device(mean, running_mean, self._vector_bytes, stream)

    def _backward(self, handle: Handle, pointers: Sequence[int], vectors: Sequence[int], scalars: Scalars) -> None:
        dy, x, weight, mean, inv_std, dx, dweight, dbias = pointers
        (ones, zeros, factor), (_, eps) = vectors, scalars
        data, vector = self._data, self._vector
        handle.batch_norm_backward(data, vector, dy, x, weight or ones, mean, inv_std, dx, dweight, dbias, eps)
        if not self._problem.training:
            # MIOpen knows only training's gradient. dweight and dbias are the same; dx is dy * weight * inv_std.
            handle.combine(abi.miopenTensorOpMul, vector, weight or ones, vector, inv_std, factor)
            handle.batch_norm_inference(data, vector, dy, dx, factor, zeros, zeros, ones, 0)

    def artifacts(self) -> Artifacts:
        return {}
