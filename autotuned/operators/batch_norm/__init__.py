"""Batch norm over axis 1, in training and in inference, with its gradients."""

from autotuned.core.operator import Operator
from autotuned.operators.batch_norm.problem import BatchNormProblem

_DIRECTIONS = ("forward", "backward")
_KINDS = (("float32", "NCHW"), ("float16", "NHWC"), ("bfloat16", "NCHW"), ("float64", "NHWC"))
_SAMPLES = [
    *(
        BatchNormProblem(input=(4, 8, 6, 7), direction=direction, training=True, dtype=dtype, layout=layout)
        for dtype, layout in _KINDS
        for direction in _DIRECTIONS
    ),
    BatchNormProblem(input=(4, 8, 6, 7)),
    BatchNormProblem(input=(4, 8, 6, 7), layout="NHWC"),
    # Vendors switch kernels by the plane's size, and those that load vectors have gone wrong where it is odd.
    BatchNormProblem(input=(8, 4, 35, 35), direction="backward"),
    BatchNormProblem(input=(4, 3, 13, 13), direction="backward", dtype="float16"),
    BatchNormProblem(input=(3, 2, 65, 65), training=True),
]
_BENCHMARKS = [
    BatchNormProblem(input=(256, channels, size, size), direction=way, training=True, dtype="bfloat16", layout=layout)
    for channels, size in ((64, 112), (256, 56), (128, 28), (1024, 14), (512, 7))
    for layout in ("NHWC", "NCHW")
    for way in _DIRECTIONS
]

OPERATOR = Operator(__name__, BatchNormProblem, ("cuda", "rocm", "cpu"), _SAMPLES, _BENCHMARKS)
