"""Sums and means over some of a tensor's axes, such as a bias's gradient."""

from autotuned.core.operator import Operator
from autotuned.core.strided import Strided
from autotuned.operators.reduction.problem import ReductionProblem


def _sum(shape: tuple[int, ...], *axes: int, channels_last: bool = False) -> ReductionProblem:
    return ReductionProblem(input=Strided.dense(shape, "bfloat16", channels_last), axes=axes, dtype="bfloat16")


_SAMPLES = [
    _sum((700, 40), 0),
    _sum((5, 6, 9, 8), 0, 2, 3),
    _sum((5, 6, 7, 7), 2, 3, channels_last=True),
    ReductionProblem(
        input=Strided((37, 49), (50, 1), "float16"), axes=(1,), keeps_axes=True, mean=True, dtype="float32"
    ),
]
_BENCHMARKS = [
    *(_sum((32, 128, 128, 128), 0, 2, 3, channels_last=last) for last in (False, True)),
    *(_sum((256, 96, 56, 56), 2, 3, channels_last=last) for last in (False, True)),
    _sum((25216, 768), 0),
    _sum((401408, 384), 0),
    _sum((8192, 4096), 0),
]

OPERATOR = Operator(__name__, ReductionProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
