"""Group norm, with its gradients."""

from autotuned.core.operator import Operator
from autotuned.operators.group_norm.problem import GroupNormProblem


def _both_ways(*cases: tuple[tuple[int, ...], int, str]) -> list[GroupNormProblem]:
    return [
        GroupNormProblem(input=shape, groups=groups, dtype=dtype, direction=way)
        for shape, groups, dtype in cases
        for way in ("forward", "backward")
    ]


_SAMPLES = _both_ways(((3, 12, 40, 60), 4, "bfloat16"), ((2, 6, 7, 5), 2, "float32"))
_BENCHMARKS = _both_ways(
    ((4, 128, 256, 256), 32, "bfloat16"), ((1, 128, 17, 128, 128), 32, "float32"), ((32, 512, 16, 16), 32, "float32")
)

OPERATOR = Operator(__name__, GroupNormProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
