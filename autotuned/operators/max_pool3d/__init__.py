"""Max pooling in three dimensions, with its gradient. It shares all but its name with that in two."""

from autotuned.core.operator import Operator
from autotuned.operators.max_pool3d.problem import MaxPool3dProblem


def _pools(shape: tuple[int, ...], dtype: str, **geometry: tuple[int, ...]) -> list[MaxPool3dProblem]:
    return [
        MaxPool3dProblem(input=shape, dtype=dtype, layout=layout, direction=way, **geometry)  # type: ignore[arg-type]
        for layout in ("NCHW", "NHWC")
        for way in ("forward", "backward")
    ]


_SAMPLES = _pools((2, 4, 7, 6, 9), "float16", window=(3, 2, 3), stride=(2,), padding=(1, 0, 1))
_BENCHMARKS = _pools((2, 32, 128, 128, 128), "bfloat16", window=(2,), stride=(2,))

OPERATOR = Operator(__name__, MaxPool3dProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
