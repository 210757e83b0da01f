"""Log-softmax along long rows, which is most of a language model's loss, with its gradient."""

from autotuned.core.operator import Operator
from autotuned.operators.log_softmax.problem import LogSoftmaxProblem


def _both_ways(*cases: tuple[tuple[int, ...], str]) -> list[LogSoftmaxProblem]:
    return [
        LogSoftmaxProblem(input=shape, dtype=dtype, direction=way)
        for shape, dtype in cases
        for way in ("forward", "backward")
    ]


_SAMPLES = _both_ways(((3, 40000), "float32"), ((2, 2, 5003), "bfloat16"))
_BENCHMARKS = _both_ways(((8192, 32000), "float32"), ((2048, 128256), "float32"), ((4096, 50257), "float32"))

OPERATOR = Operator(__name__, LogSoftmaxProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
