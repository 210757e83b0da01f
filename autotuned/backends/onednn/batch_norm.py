"""Batch norm. oneDNN takes the mean off before it sums the squares, so a large mean does no harm."""

import math

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned._native.onednn_statistics import PrepareBackward, SaveForBackward, UpdateRunning
from autotuned.backends.onednn import abi
from autotuned.backends.onednn.operation import Operation, Route
from autotuned.backends.onednn.program import Program, Tensor, dense
from autotuned.backends.sequence import Place
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.dtypes import ITEMSIZE

_EPS = 1  # its index among the scalars


class BatchNormOperation(Operation):
    def __init__(self, problem: BatchNormProblem) -> None:
        self.dtype, self.constant = problem.dtype, _EPS if problem.direction == "forward" else None
        self._problem, self._channels = problem, problem.input[1]
        self._places = {operand.name: Place(slot) for slot, operand in enumerate(problem.operands) if operand}

    def kernel(self, route: Route, constant: float) -> Kernel | None:
        problem = self._problem
        flags = 0 if problem.training else abi.dnnl_use_global_stats
        if problem.direction == "backward":
            propagation, eps = abi.dnnl_backward, 0.0
            flags |= abi.dnnl_use_scale | abi.dnnl_use_shift
        else:
            propagation, eps = abi.dnnl_forward_training if problem.training else abi.dnnl_forward_inference, constant
            flags |= problem.weight * abi.dnnl_use_scale | problem.bias * abi.dnnl_use_shift
        return native.batch_norm(propagation, self._data(route.dtype), eps, flags, Attributes())

    def assemble(self, program: Program, kernel: Kernel, route: Route, constant: float) -> None:
        forward, memory = self._problem.direction == "forward", self._data(route.dtype)
        result = self._tensor("y" if forward else "dx")
        out = program.staging(result, memory)
        x = program.read(self._tensor("x"), memory)
        if forward:
            self._forward(program, kernel, x, out.place)
        else:
            self._backward(program, kernel, x, program.read(self._tensor("dy"), memory), out.place)
        program.move(out, result)

    def _forward(self, program: Program, kernel: Kernel, x: Place, y: Place) -> None:
        problem, at = self._problem, self._places
        # In training, the variance passes through inv_std's place.
        mean, variance = (at["mean"], at["inv_std"]) if problem.training else (at["running_mean"], at["running_var"])
        places = {abi.DNNL_ARG_SRC: x, abi.DNNL_ARG_DST: y, abi.DNNL_ARG_MEAN: mean, abi.DNNL_ARG_VARIANCE: variance}
        affine = {abi.DNNL_ARG_SCALE: "weight", abi.DNNL_ARG_SHIFT: "bias"}
        program.call(kernel, places | {argument: at[name] for argument, name in affine.items() if name in at})
        if problem.training and problem.running_stats:
            update = UpdateRunning(self._channels, problem.reduction_length)
            program.add(update, mean, variance, at["running_mean"], at["running_var"])
        program.add(SaveForBackward(self._channels), mean, variance, at["mean"], at["inv_std"])

    def _backward(self, program: Program, kernel: Kernel, x: Place, dy: Place, dx: Place) -> None:
        at = self._places
        variance, scale = (program.temporary(self._channels * ITEMSIZE["float32"]) for _ in range(2))
        program.add(PrepareBackward(self._channels), at["inv_std"], at.get("weight"), variance, scale)
        places = {
            abi.DNNL_ARG_SRC: x,
            abi.DNNL_ARG_DIFF_DST: dy,
            abi.DNNL_ARG_MEAN: at["mean"],
            abi.DNNL_ARG_VARIANCE: variance,
            abi.DNNL_ARG_SCALE: scale,
            abi.DNNL_ARG_DIFF_SRC: dx,
            abi.DNNL_ARG_DIFF_SCALE: at["dweight"],
            abi.DNNL_ARG_DIFF_SHIFT: at["dbias"],
        }
        program.call(kernel, places)

    def _tensor(self, name: str) -> Tensor:
        return Tensor(self._places[name], self._data(self.dtype))

    def _data(self, dtype: str) -> Memory:
        """In four dimensions, which every implementation takes."""
        batch, channels, *spatial = self._problem.input
        positions = math.prod(spatial)
        return dense((batch, channels, 1, positions), dtype, self._problem.channels_last or positions == 1)
