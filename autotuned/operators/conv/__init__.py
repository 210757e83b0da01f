"""Convolutions in 1 to 3 dimensions: the forward pass with its epilogue, and both gradients."""

from dataclasses import replace

from autotuned.core.operator import Operator
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem

_SMALL = ConvProblem(input=(2, 8, 9, 9), weight=(16, 8, 3, 3), padding=1)
_KINDS = (("float32", "NCHW"), ("float16", "NHWC"), ("bfloat16", "NCHW"), ("float64", "NHWC"))
_SAMPLES = [
    *(replace(_SMALL, direction=way, dtype=dtype, layout=layout) for dtype, layout in _KINDS for way in DIRECTIONS),
    replace(_SMALL, bias=True, activation="relu", side_input=True),
    replace(_SMALL, weight=(8, 1, 3, 3), groups=8, stride=2),
    replace(_SMALL, weight=(8, 4, 3, 3), transposed=True, stride=2, output_padding=1),
    ConvProblem(input=(2, 8, 20), weight=(8, 8, 3), dilation=2),
    ConvProblem(input=(1, 4, 5, 6, 7), weight=(8, 4, 3, 3, 3)),
    # Where axes have size 1, strides alone don't tell the layout.
    ConvProblem(input=(2, 24, 8, 6, 6), weight=(24, 1, 5, 1, 1), padding=(2, 0, 0), groups=24, layout="NHWC"),
    ConvProblem(input=(2, 1, 9, 1), weight=(4, 1, 3, 1), layout="NHWC", direction="backward_weight"),
]
_LAYERS = [
    ConvProblem(input=(64, 3, 224, 224), weight=(64, 3, 7, 7), stride=2, padding=3),
    ConvProblem(input=(64, 128, 28, 28), weight=(128, 128, 3, 3), padding=1),
    ConvProblem(input=(64, 1024, 14, 14), weight=(256, 1024, 1, 1)),
    ConvProblem(input=(64, 144, 56, 56), weight=(144, 1, 3, 3), groups=144, padding=1),
]
_BENCHMARKS = [
    replace(layer, direction=way, dtype="bfloat16", layout=layout)
    for layer in _LAYERS
    for layout in ("NHWC", "NCHW")
    for way in DIRECTIONS
]

OPERATOR = Operator(__name__, ConvProblem, ("cuda", "rocm", "cpu"), _SAMPLES, _BENCHMARKS)
