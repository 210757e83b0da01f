"""In inference, a convolution and the chain that follows it, as one convolution with an epilogue."""

from dataclasses import replace

from autotuned.core.operator import Operator
from autotuned.operators.conv_chain.problem import ConvChainProblem

_SMALL = ConvChainProblem(input=(2, 8, 9, 9), filters=(16, 8, 3, 3), padding=1, dtype="bfloat16", layout="NHWC")
_SAMPLES = [
    replace(_SMALL, activation="relu", adds=True),
    replace(_SMALL, dtype="float32", layout="NCHW", filters=(8, 1, 3, 3), groups=8, filter_bias=True, affine=False),
]
_BENCHMARKS = [
    replace(_SMALL, input=(256, 64, 56, 56), filters=(64, 64, 3, 3), activation="relu"),
    replace(_SMALL, input=(256, 128, 28, 28), filters=(512, 128, 1, 1), padding=0, activation="relu", adds=True),
]

OPERATOR = Operator(__name__, ConvChainProblem, ("cuda",), _SAMPLES, _BENCHMARKS)
