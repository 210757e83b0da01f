"""Concatenation, which `stack` comes to as well: one elementwise copy for each tensor."""

from autotuned.base.layout import dense_strides
from autotuned.core.operator import Operator
from autotuned.core.strided import Strided
from autotuned.operators.cat.problem import CatProblem, joined_shape


def _cat(axis: int, *inputs: Strided, channels_last: bool = False) -> CatProblem:
    strides = dense_strides(joined_shape(inputs, axis), channels_last)
    return CatProblem(inputs=inputs, axis=axis, strides=strides, dtype=inputs[0].dtype)


_SAMPLES = [
    _cat(1, Strided.dense((3, 8, 5, 4), "bfloat16"), Strided.dense((3, 6, 5, 4), "bfloat16", True)),
    _cat(1, Strided((5, 8), (16, 1), "float32"), Strided.dense((5, 3), "float16")),
]
_IMAGES = 32, 128, 128, 128
_BENCHMARKS = [
    *(_cat(1, *[Strided.dense(_IMAGES, "bfloat16", last)] * 2, channels_last=last) for last in (False, True)),
    _cat(0, *[Strided.dense((1, 128, 197, 12, 64), "bfloat16").permuted(0, 1, 3, 2, 4)] * 3),
]

OPERATOR = Operator(__name__, CatProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
