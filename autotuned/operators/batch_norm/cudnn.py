"""cuDNN's batch norm, for training."""

import math

from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.plan import Candidate, Task
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.family import SEARCH_MODES, CudnnFamily
from autotuned.devices.cuda.cudnn.graph import Graph
from autotuned.devices.cuda.cudnn.session import Attribute, Session
from autotuned.operators.batch_norm.problem import BatchNormProblem

_FORWARD = {
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_XDESC: "x",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC: "weight",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC: "bias",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC: "running_mean",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC: "running_var",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC: "running_mean",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC: "running_var",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_YDESC: "y",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC: "mean",
    abi.CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC: "inv_std",
}
_BACKWARD = {
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC: "dy",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_XDESC: "x",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC: "weight",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC: "mean",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC: "inv_std",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC: "dx",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC: "dweight",
    abi.CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC: "dbias",
}
_MOMENTUM, _EPS = range(2)


class CudnnBatchNorm(CudnnFamily[BatchNormProblem]):
    kind = BatchNormProblem

    def _can_compute(self, problem: BatchNormProblem) -> bool:
        return bool(problem.training and problem.weight and problem.bias) and problem.dtype != "float64"

    def _graph(self, computation: BatchNormProblem) -> Graph:
        return _norm_graph(self._device.cudnn, computation)

    def heuristics(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        return []

    def candidates(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        """Each takes a second to compile, and keeps up with ours only with channels last, on tensors that leave L2."""
        problem = task.computation
        large = 2 * math.prod(problem.input) * ITEMSIZE[problem.dtype] >= self._device.l2_bytes
        if not task.exhaustive and not (large and (problem.channels_last or len(problem.input) == 2)):
            return []
        listed = self._listed(task, SEARCH_MODES)[: None if task.exhaustive else 1]
        return [Candidate(str(listing.config), listing.compiles) for listing in listed]


def _norm_graph(session: Session, problem: BatchNormProblem) -> Graph:
    graph = Graph(session, problem.dtype, problem.channels_last or len(problem.input) == 2)
    n, channels, *spatial = problem.input
    data_shape = (n, channels, math.prod(spatial[:-1]), math.prod(spatial[-1:]))
    operands = {operand.name: (slot, operand) for slot, operand in enumerate(problem.operands) if operand}
    forward = problem.direction == "forward"

    tensors = {}
    for attribute, name in (_FORWARD if forward else _BACKWARD).items():
        if name in operands:
            slot, operand = operands[name]
            shape = (1, channels, 1, 1) if len(operand.shape) == 1 else data_shape
            tensors[attribute] = graph.operand(slot, shape, operand.dtype)

    mode: Attribute = (abi.CUDNN_TYPE_NORM_MODE, [abi.CUDNN_BATCH_NORM])
    if forward:
        tensors[abi.CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC] = graph.scalar(_EPS, 4)
        if problem.running_stats:
            tensors[abi.CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC] = graph.scalar(_MOMENTUM, 4)
        phase = (abi.CUDNN_TYPE_NORM_FWD_PHASE, [abi.CUDNN_NORM_FWD_TRAINING])
        others = {abi.CUDNN_ATTR_OPERATION_NORM_FWD_MODE: mode, abi.CUDNN_ATTR_OPERATION_NORM_FWD_PHASE: phase}
        graph.add(abi.CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR, tensors, others)
    else:
        others = {abi.CUDNN_ATTR_OPERATION_NORM_BWD_MODE: mode}
        graph.add(abi.CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR, tensors, others)
    return graph
