"""Matrix products, with a bias."""

from dataclasses import replace

from autotuned.core.operator import Operator
from autotuned.operators.matmul.problem import MatmulProblem


def _linear(rows: int, inputs: int, outputs: int, bias: bool = False) -> MatmulProblem:
    return MatmulProblem(a=(rows, inputs), b=(inputs, outputs), transpose_b=True, bias=bias, dtype="bfloat16")


_SMALL = MatmulProblem(a=(24, 32), b=(32, 16))
_SAMPLES = [
    *(replace(_SMALL, dtype=dtype) for dtype in ("float32", "float16", "bfloat16", "float64")),
    replace(_SMALL, a=(3, 24, 32), transpose_b=True, bias=True),
]
_BENCHMARKS = [
    _linear(8192, 768, 2304, bias=True),
    _linear(4096, 4096, 11008),
    _linear(8192, 768, 50257),
    MatmulProblem(a=(8192, 50257), b=(50257, 768), dtype="bfloat16"),
    MatmulProblem(a=(50257, 8192), b=(8192, 768), transpose_a=True, dtype="bfloat16"),
    _linear(1, 4096, 11008),
    _linear(16, 11008, 4096),
    _linear(8192, 4096, 16),
    replace(_linear(4096, 768, 3072), dtype="float32", allow_tf32=True),
    MatmulProblem(a=(768, 8192), b=(8192, 768), transpose_a=True, dtype="bfloat16"),
    MatmulProblem(a=(96, 512, 64), b=(96, 64, 512), transpose_b=True, dtype="bfloat16"),
]

OPERATOR = Operator(__name__, MatmulProblem, ("cuda", "cpu"), _SAMPLES, _BENCHMARKS)
