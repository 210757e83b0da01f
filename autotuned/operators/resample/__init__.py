"""Upsampling, average pools and padding, with their gradients. Each is a weighted sum along one axis after another."""

from typing import Any

from autotuned.base.layout import Shape
from autotuned.core.operator import Operator
from autotuned.operators.resample.problem import ResampleProblem


def _all_ways(
    method: str, shape: Shape, sizes: Shape, dtype: str = "bfloat16", **options: Any
) -> list[ResampleProblem]:
    return [
        ResampleProblem(method=method, input=shape, sizes=sizes, dtype=dtype, layout=layout, direction=way, **options)
        for layout in ("NCHW", "NHWC")
        for way in ("forward", "backward")
    ]


_SAMPLES = [
    *_all_ways("linear", (2, 8, 3, 5, 6), (7, 9, 16), align_corners=True),
    *_all_ways("average", (2, 3, 11, 14), (6, 7), window=(3, 3), stride=(2, 2), padding=(1, 1), dtype="float32"),
]
_BENCHMARKS = [
    *_all_ways("linear", (16, 21, 64, 64), (512, 512), dtype="float32"),
    *_all_ways("linear", (16, 256, 64, 64), (128, 128)),
    *_all_ways("nearest", (16, 256, 64, 64), (128, 128)),
    *_all_ways("linear", (2, 32, 64, 64, 64), (128, 128, 128)),
    *_all_ways("average", (128, 128, 56, 56), (28, 28), window=(2, 2), stride=(2, 2), padding=(0, 0)),
    *_all_ways("adaptive", (16, 2048, 64, 64), (6, 6)),
    *_all_ways("reflect", (16, 64, 256, 256), (258, 258), padding=(1, 1)),
]

OPERATOR = Operator(__name__, ResampleProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
