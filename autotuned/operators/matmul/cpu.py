"""Matrix products on the CPU: oneDNN's, and through NumPy's BLAS."""

from collections.abc import Mapping

import numpy as np

from autotuned.base.dtypes import Array, accumulator, decode, encode
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND
from autotuned.core.families import Families
from autotuned.core.problem import Scalars
from autotuned.devices.cpu.device import CpuDevice
from autotuned.devices.cpu.numpy.chunks import boxes
from autotuned.operators.matmul.onednn import MatmulOperation
from autotuned.operators.matmul.problem import MatmulProblem


def families(device: CpuDevice) -> Families:
    return device.onednn_then_numpy(MatmulProblem, MatmulOperation, matmul, numpy_competes=True)


def matmul(problem: MatmulProblem, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    a, b, out, dtype = tensors[FIRST], tensors[SECOND], tensors[OUT], problem.dtype
    if dtype == accumulator(dtype):
        np.matmul(a, b, out=out)
        if problem.bias:
            out += tensors[BIAS]
        return
    # A 16-bit product is widened one panel at a time.
    depth = max(problem.k, 1)
    for *batch, columns in boxes((*out.shape[:-2], problem.n), depth):
        panel = decode(b[*batch[: b.ndim - 2], :, columns], dtype)
        row = out[*batch, :1, columns]
        for (rows,) in boxes((problem.m,), max(row.size, row[..., :1].size * depth)):
            values = decode(a[*batch[: a.ndim - 2], rows], dtype) @ panel
            if problem.bias:
                values += decode(tensors[BIAS][columns], dtype)
            out[*batch, rows, columns] = encode(values, dtype)
