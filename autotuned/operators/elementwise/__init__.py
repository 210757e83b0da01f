"""Copies, casts and arithmetic on tensors that broadcast, or differ in their strides or dtypes."""

from autotuned.core.operator import Operator
from autotuned.core.strided import Strided
from autotuned.operators.elementwise.problem import ElementwiseProblem

_dense = Strided.dense


def _case(operation: str, result: Strided, *inputs: Strided) -> ElementwiseProblem:
    in_place = operation != "copy" and len(inputs) == 1
    return ElementwiseProblem(
        operation=operation,
        shape=result.shape,
        strides=result.strides,
        dtype=result.dtype,
        inputs=inputs,
        in_place=in_place,
    )


def _gated(shape: tuple[int, ...], channels_last: bool) -> ElementwiseProblem:
    x = _dense(shape, "bfloat16", channels_last)
    return _case("mul", x, x, _dense((*shape[:2], 1, 1), "bfloat16"))


_SAMPLES = [
    _case("copy", _dense((37, 40), "float32"), _dense((37, 40), "bfloat16")),
    _case("copy", _dense((3, 24, 5, 8), "float16", True), _dense((3, 24, 5, 8), "float16")),
    _case("copy", Strided((9, 16), (40, 1), "float32"), _dense((16,), "float32")),
    _case("add", _dense((5, 7, 3), "bfloat16"), _dense((7, 1), "float32")),
    _case("sub", _dense((6, 8), "float32"), _dense((8, 6), "float16").permuted(1, 0), _dense((6, 8), "float32")),
    _case("div", _dense((6, 8), "float16"), _dense((6, 8), "float16"), _dense((6, 1), "float16")),
    _gated((4, 6, 7, 7), False),
]
_TOKENS, _IMAGES = (25216, 768), (32, 128, 128, 128)
_BENCHMARKS = [
    _case("copy", _dense(_TOKENS, "float32"), _dense(_TOKENS, "bfloat16")),
    _case("copy", _dense((128, 12, 197, 64), "bfloat16"), _dense((128, 197, 12, 64), "bfloat16").permuted(0, 2, 1, 3)),
    _case("copy", _dense(_IMAGES, "bfloat16", True), _dense(_IMAGES, "bfloat16")),
    _case("add", _dense(_TOKENS, "float32"), _dense(_TOKENS, "float32"), _dense(_TOKENS, "bfloat16")),
    _case("mul", _dense((8192, 4096), "bfloat16"), _dense((8192, 4096), "bfloat16"), _dense((4096,), "bfloat16")),
    _gated((256, 96, 56, 56), False),
    _gated((256, 96, 56, 56), True),
    _gated((256, 1152, 7, 7), False),
]

OPERATOR = Operator(__name__, ElementwiseProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
