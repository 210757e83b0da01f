"""RMS norm over a tensor's last axes, with its gradients: a layer norm with no mean and no bias."""

from autotuned.core.operator import Operator
from autotuned.operators.rms_norm.problem import RmsNormProblem

_SAMPLES = RmsNormProblem.both_ways(((37, 96), "bfloat16"), ((5, 1001), "float32"), ((300, 7), "float16"))
_BENCHMARKS = RmsNormProblem.both_ways(
    ((8192, 4096), "bfloat16"), ((8192, 1024), "float32"), ((262144, 128), "bfloat16")
)

OPERATOR = Operator(__name__, RmsNormProblem, ("cuda",), _SAMPLES, _BENCHMARKS, has_vendor=False)
