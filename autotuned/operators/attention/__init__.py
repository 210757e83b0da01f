"""Scaled dot-product attention. Its candidates are PyTorch's own backends, which PyTorch ranks in a fixed order."""

from autotuned.core.operator import Operator
from autotuned.core.strided import Strided
from autotuned.operators.attention.problem import AttentionProblem


def _attention(batch: int, heads: int, length: int, width: int, *backends: str, **options: object) -> AttentionProblem:
    tensor = Strided.dense((batch, length, heads, width), "float16").permuted(0, 2, 1, 3)
    return AttentionProblem(q=tensor[:2], k=tensor[:2], v=tensor[:2], dtype="float16", backends=backends, **options)  # type: ignore[arg-type]


_SAMPLES = [
    _attention(2, 3, 37, 32, "cudnn", "efficient", mask=(2, 1, 37, 37)),
    _attention(2, 3, 64, 64, "flash", "efficient", causal=True, differentiated=False),
]
_BENCHMARKS = [
    _attention(*sizes, "cudnn", "flash", "efficient")
    for sizes in ((128, 12, 197, 64), (4, 8, 4096, 40), (2048, 3, 49, 32), (32, 12, 64, 64))
]

OPERATOR = Operator(__name__, AttentionProblem, ("cuda",), _SAMPLES, _BENCHMARKS)
