"""Max pooling in two dimensions, with its gradient."""

from autotuned.core.operator import Operator
from autotuned.operators.max_pool.problem import MaxPoolProblem


def _pools(shape: tuple[int, ...], *kinds: tuple[str, str]) -> list[MaxPoolProblem]:
    return [
        MaxPoolProblem(input=shape, window=(3, 3), stride=(2, 2), padding=(1, 1), dtype=dtype, layout=at, direction=way)
        for dtype, at in kinds
        for way in ("forward", "backward")
    ]


_SAMPLES = _pools((3, 12, 11, 14), ("float32", "NCHW"), ("bfloat16", "NHWC"))
_BENCHMARKS = _pools((256, 64, 112, 112), ("bfloat16", "NHWC"), ("bfloat16", "NCHW"))

OPERATOR = Operator(__name__, MaxPoolProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
