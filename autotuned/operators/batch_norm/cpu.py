"""Batch norm on the CPU: oneDNN's, and in NumPy with float64 sums and the mean taken off before any squaring."""

from collections.abc import Mapping

import numpy as np

from autotuned.base.dtypes import Array, decode, encode
from autotuned.core.families import Families
from autotuned.core.problem import Scalars
from autotuned.devices.cpu.device import CpuDevice
from autotuned.devices.cpu.numpy.chunks import along_channels, channel_boxes
from autotuned.operators.batch_norm.onednn import BatchNormOperation
from autotuned.operators.batch_norm.problem import BatchNormProblem


def families(device: CpuDevice) -> Families:
    return device.onednn_then_numpy(BatchNormProblem, BatchNormOperation, batch_norm)


def batch_norm(problem: BatchNormProblem, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    named = {operand.name: tensors[slot] for slot, operand in enumerate(problem.operands) if operand}
    if problem.direction == "forward":
        _forward(problem, named, *scalars)
    else:
        _backward(problem, named)


def _sum(values: Array) -> Array:
    total: Array = values.sum((0, *range(2, values.ndim)), np.float64)
    return total


def _forward(problem: BatchNormProblem, tensors: Mapping[str, Array], momentum: float, eps: float) -> None:
    x, dtype, count = tensors["x"], problem.dtype, problem.reduction_length
    centre = along_channels(tensors["mean"], x.ndim)
    if problem.training:
        tensors["mean"][:] = mean = sum(_sum(decode(x[box], dtype)) for box in channel_boxes(x)) / count
        variance = sum(_sum(np.square(decode(x[box], dtype) - centre)) for box in channel_boxes(x)) / count
        if problem.running_stats:
            for name, batch in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
                tensors[name][:] = (1 - momentum) * tensors[name] + momentum * batch
    else:
        tensors["mean"][:], variance = tensors["running_mean"], tensors["running_var"]
    tensors["inv_std"][:] = np.where(bool(problem.training) & (variance + eps == 0), 0, 1 / np.sqrt(variance + eps))
    factor = along_channels(tensors["inv_std"] * tensors.get("weight", 1), x.ndim)
    for box in channel_boxes(x):
        values = decode(x[box], dtype) - centre
        values *= factor
        if problem.bias:
            values += along_channels(tensors["bias"], x.ndim)
        tensors["y"][box] = encode(values, dtype)


def _backward(problem: BatchNormProblem, tensors: Mapping[str, Array]) -> None:
    x, dy, dtype, inv_std = tensors["x"], tensors["dy"], problem.dtype, tensors["inv_std"]
    centre = along_channels(tensors["mean"], x.ndim)
    tensors["dbias"][:] = sum(_sum(decode(dy[box], dtype)) for box in channel_boxes(x))
    products = sum(_sum(decode(dy[box], dtype) * (decode(x[box], dtype) - centre)) for box in channel_boxes(x))
    tensors["dweight"][:] = products * inv_std
    factor = along_channels(inv_std * tensors.get("weight", 1), x.ndim)
    offset = along_channels(tensors["dbias"] / problem.reduction_length, x.ndim)
    slope = along_channels(tensors["dweight"] * inv_std / problem.reduction_length, x.ndim)
    for box in channel_boxes(x):
        values = decode(dy[box], dtype)
        if problem.training:
            values = values - offset - (decode(x[box], dtype) - centre) * slope
        tensors["dx"][box] = encode(values * factor, dtype)
