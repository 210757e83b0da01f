"""Layer norm over a tensor's last axes, with its gradients."""

from autotuned.core.operator import Operator
from autotuned.operators.layer_norm.problem import LayerNormProblem

_SAMPLES = LayerNormProblem.both_ways(((37, 96), "bfloat16"), ((5, 1001), "float32"), ((300, 7), "float16"))
_BENCHMARKS = LayerNormProblem.both_ways(
    ((802816, 96), "float32"), ((25216, 768), "float32"), ((8192, 4096), "bfloat16")
)

OPERATOR = Operator(__name__, LayerNormProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
