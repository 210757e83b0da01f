"""Batch norm as a sequence of MIOpen's calls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotuned._native.miopen import Handle
from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import ArgumentError
from autotuned.base.layout import dense_strides
from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Artifacts, aligned
from autotuned.core.problem import Scalars
from autotuned.devices.rocm.miopen import abi
from autotuned.devices.rocm.miopen.library import Context, StridedCopy
from autotuned.operators.batch_norm.problem import BatchNormProblem

# With this for the weight and its square for eps, which swallows the variance, batch norm only subtracts the mean.
_HUGE = 2.0**63
_LEAST_EPS = float(np.finfo(np.float32).tiny)


class Form(NamedTuple):
    """How the data is shown to MIOpen.

    The view "spatial" is the data as it is. "rows" shows channels-last data as channels-first with one position, for
    which every MIOpen has kernels. "transposed" and "transposed-rows" are those two on a channels-last copy.
    A `centred` form runs twice, the first time to subtract the mean.
    """

    view: str
    centred: bool

    def __str__(self) -> str:
        return self.view + "-centred" * self.centred

    @property
    def transposed(self) -> bool:
        return self.view.startswith("transposed")

    def workspace(self, problem: BatchNormProblem) -> int:
        """It holds a spare vector, and then copies of the data."""
        backward = problem.direction == "backward"
        copies = (1 + backward if self.transposed else 0) + self.centred
        has_spare = copies or (backward and not problem.training)
        return _vector_room(problem) + copies * _data_room(problem) if has_spare else 0


def _vector_room(problem: BatchNormProblem) -> int:
    return aligned(problem.input[1] * ITEMSIZE["float32"])


def _data_room(problem: BatchNormProblem) -> int:
    return aligned(math.prod(problem.input) * ITEMSIZE[problem.dtype])


class BatchNormPlan:
    excused_from: Sequence[str] = ()

    def __init__(self, context: Context, problem: BatchNormProblem, form: Form, first_policy: TuningPolicy) -> None:
        miopen, (batch, channels) = context.miopen, problem.input[:2]
        self._context, self._problem, self._form, self._policy = context, problem, form, first_policy
        self.workspace = form.workspace(problem)
        self._copies_at = [_vector_room(problem) + index * _data_room(problem) for index in range(2)]
        # MIOpen reads the layout off the strides, and can't if a width of 1 follows a larger height.
        sizes = [size for size in problem.input[2:] if size > 1]
        shape = (batch, channels, math.prod(sizes[:-1]), math.prod(sizes[-1:]))
        first, last = dense_strides(shape), dense_strides(shape, channels_last=True)
        if form.view.endswith("rows"):
            self._data = miopen.tensor(problem.dtype, (problem.reduction_length, channels, 1, 1))
        else:
            strides = last if problem.channels_last or form.transposed else first
            self._data = miopen.tensor(problem.dtype, shape, strides)
        self._callers_data = miopen.tensor(problem.dtype, shape) if form.transposed else self._data
        self._transpose = StridedCopy(miopen, problem.dtype, shape, first, last) if form.transposed else None
        self._vector = miopen.tensor("float32", (1, channels, 1, 1))
        is_plain = problem.training and problem.weight and problem.bias and not form.centred
        self._zeros, self._ones, self._huge = (0 if is_plain else miopen.constant(v, channels) for v in (0, 1, _HUGE))

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        policy, self._policy = self._policy, TuningPolicy.NONE
        with self._context.using(stream, policy) as handle:
            if self._problem.direction == "backward":
                self._backward(handle, pointers, workspace, scalars[1])
            elif self._problem.training:
                self._train(handle, pointers, workspace, *scalars)
            else:
                self._infer(handle, pointers, stream, scalars[1])

    def _train(self, handle: Handle, pointers: Sequence[int], workspace: int, momentum: float, eps: float) -> None:
        if eps < _LEAST_EPS:
            raise ArgumentError(
                f"eps is {eps}, with which MIOpen makes NaN of a constant channel; training on an AMD GPU needs an eps "
                "that is positive in float32, such as 1e-5"
            )
        x, running_mean, running_var, weight, bias, y, mean, inv_std = pointers
        free = [workspace + offset for offset in self._copies_at]
        data, vector, spare, out = self._data, self._vector, workspace, y
        if self._transpose:
            # y is free until the result is copied there.
            self._transpose.forth(handle, x, y)
            x, out = y, free.pop(0)
        if self._form.centred:
            # This pass gives the mean and the running mean. The variance of the centred data is left to the next.
            centred, saved = free[0], (running_mean, running_var and spare, mean, inv_std)
            handle.batch_norm_training(data, vector, x, centred, self._huge, self._zeros, *saved, momentum, _HUGE**2)
            x, running_mean, mean = centred, running_mean and spare, spare
        weight, bias = weight or self._ones, bias or self._zeros
        handle.batch_norm_training(
            data, vector, x, out, weight, bias, running_mean, running_var, mean, inv_std, momentum, eps
        )
        if self._transpose:
            self._transpose.back(handle, out, y)

    def _infer(self, handle: Handle, pointers: Sequence[int], stream: int, eps: float) -> None:
        x, running_mean, running_var, weight, bias, y, mean, inv_std = pointers
        data, vector, ones, zeros = self._data, self._vector, self._ones, self._zeros
        handle.batch_norm_inference(data, vector, x, y, weight or ones, bias or zeros, running_mean, running_var, eps)
        # Normalising ones gives the inverse deviation.
        handle.batch_norm_inference(vector, vector, ones, inv_std, ones, zeros, zeros, running_var, eps)
        nbytes = self._problem.input[1] * ITEMSIZE["float32"]
        self._context.miopen.device.hip.copy_on_device(mean, running_mean, nbytes, stream)

    def _backward(self, handle: Handle, pointers: Sequence[int], workspace: int, eps: float) -> None:
        dy, x, weight, mean, inv_std, dx, dweight, dbias = pointers
        vector, weight, inputs, out = self._vector, weight or self._ones, (dy, x), dx
        if self._transpose:
            # dx is free until the result is copied there.
            x_copy, out = (workspace + offset for offset in self._copies_at)
            self._transpose.forth(handle, dy, dx)
            self._transpose.forth(handle, x, x_copy)
            inputs = dx, x_copy
        handle.batch_norm_backward(self._data, vector, *inputs, weight, mean, inv_std, out, dweight, dbias, eps)
        if not self._problem.training:
            # MIOpen knows only training's gradient. dweight and dbias are the same; dx is dy * weight * inv_std.
            factor, zeros = workspace, self._zeros
            handle.combine(abi.miopenTensorOpMul, vector, weight, vector, inv_std, factor)
            handle.batch_norm_inference(self._callers_data, vector, dy, dx, factor, zeros, zeros, self._ones, 0)
        elif self._transpose:
            self._transpose.back(handle, out, dx)

    def artifacts(self) -> Artifacts:
        return {}
