"""Batch norm: the statistics are ours, in float64, and oneDNN applies them."""

import math

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel
from autotuned._native.onednn_statistics import BatchStatistics, RunningStatistics, VarianceAndScale
from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.sequence import Place
from autotuned.devices.cpu.onednn import abi, library
from autotuned.devices.cpu.onednn.operation import Operation
from autotuned.devices.cpu.onednn.program import Program, dense
from autotuned.operators.batch_norm.problem import BatchNormProblem


class BatchNormOperation(Operation):
    def __init__(self, problem: BatchNormProblem) -> None:
        self._problem, self._forward = problem, problem.direction == "forward"
        self._batch, self._channels, *spatial = problem.input
        self._positions = math.prod(spatial)
        self._channels_last = problem.channels_last or self._positions == 1
        self._places = {operand.name: Place(slot) for slot, operand in enumerate(problem.operands) if operand}
        # Our statistics read float32.
        if self._forward and problem.training and problem.dtype != "float32":
            self.layouts = ()

    def kernel(self, layout: str, slope: float) -> Kernel | None:
        flags = abi.dnnl_use_scale | (abi.dnnl_use_shift if self._problem.bias else 0)
        if self._forward or not self._problem.training:
            flags |= abi.dnnl_use_global_stats
        propagation = abi.dnnl_forward_inference if self._forward else abi.dnnl_backward
        # In four dimensions, which every implementation takes.
        data = dense((self._batch, self._channels, 1, self._positions), self._problem.dtype, self._channels_last)
        return native.batch_norm(propagation, data, flags, Attributes())

    def assemble(self, program: Program, kernel: Kernel, slope: float) -> None:
        at = self._places
        variance, scale = (program.temporary(self._channels * ITEMSIZE["float32"]) for _ in range(2))
        places = {
            abi.DNNL_ARG_SRC: at["x"],
            abi.DNNL_ARG_MEAN: at["mean"],
            abi.DNNL_ARG_VARIANCE: variance,
            abi.DNNL_ARG_SCALE: scale,
        }
        if self._forward:
            self._add_statistics(program)
            places |= {abi.DNNL_ARG_DST: at["y"]} | ({abi.DNNL_ARG_SHIFT: at["bias"]} if "bias" in at else {})
        else:
            places |= {
                abi.DNNL_ARG_DIFF_DST: at["dy"],
                abi.DNNL_ARG_DIFF_SRC: at["dx"],
                abi.DNNL_ARG_DIFF_SCALE: at["dweight"],
                abi.DNNL_ARG_DIFF_SHIFT: at["dbias"],
            }
        program.add(VarianceAndScale(self._channels), at["inv_std"], at.get("weight"), variance, scale)
        program.call(kernel, places)

    def _add_statistics(self, program: Program) -> None:
        vectors = [self._places.get(name) for name in ("running_mean", "running_var", "mean", "inv_std")]
        if not self._problem.training:
            program.add(RunningStatistics(self._channels), *vectors)
            return
        inner, onednn = 1 if self._channels_last else self._positions, library.load()
        shape = (self._problem.reduction_length // inner, self._channels, inner)
        program.add(BatchStatistics(shape, onednn.threads(), onednn.team), self._places["x"], *vectors)
