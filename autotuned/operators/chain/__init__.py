"""A norm together with the casts, the add and the activation around it, forward or backward."""

from typing import Any

from autotuned.core.operator import Operator
from autotuned.operators.chain.problem import ChainProblem

_AUTOCAST = {"dtype": "float32", "source": "bfloat16", "result": "bfloat16"}


def _both_ways(norm: str, shape: tuple[int, ...], activation: str | None, **fields: Any) -> list[ChainProblem]:
    """Where a residual was added, the gradient has two branches, and the activation's input can't be recomputed."""
    fields |= {"norm": norm, "input": shape, "activation": activation}
    backward: dict[str, Any] = {
        "gradient": fields.get("result"),
        "reads_saved": bool(activation and fields.get("adds")),
    }
    return [ChainProblem(**fields), ChainProblem(**fields, **backward, direction="backward")]


_SAMPLES = [
    *_both_ways("batch", (6, 24, 9, 7), "relu", dtype="bfloat16", layout="NHWC", adds=True),
    *_both_ways("batch", (5, 6, 7, 7), "hardswish", dtype="float16"),
    *_both_ways("batch", (1, 6, 20, 30), "leaky_relu", weight=False, bias=False),
    *_both_ways("group", (3, 12, 8, 24), "silu", groups=4, **_AUTOCAST),
    *_both_ways("layer", (37, 96), "gelu", **_AUTOCAST),
    *_both_ways("layer", (9, 250), "gelu_tanh", dtype="bfloat16", adds=True),
    ChainProblem(norm="batch", input=(4, 16, 5, 5), activation="relu6", layout="NHWC", training=False),
]
_BENCHMARKS = [
    *_both_ways("batch", (256, 64, 56, 56), "relu", dtype="bfloat16", layout="NHWC"),
    *_both_ways("batch", (256, 256, 56, 56), "relu", dtype="bfloat16", layout="NHWC", adds=True),
    *_both_ways("batch", (256, 1024, 14, 14), "relu", dtype="bfloat16", layout="NHWC", adds=True),
    *_both_ways("batch", (256, 144, 56, 56), "silu", dtype="bfloat16"),
    *_both_ways("batch", (256, 1152, 7, 7), "silu", dtype="bfloat16"),
    *_both_ways("group", (32, 128, 64, 64), "silu", groups=32, **_AUTOCAST),
    *_both_ways("layer", (401408, 96), None, **_AUTOCAST),
]

OPERATOR = Operator(__name__, ChainProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
