"""Search for the fastest kernels once, check the winner, and share it with every process.

Names load on first use, so that importing the package (as the daemon and `import torch` do) costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError, CacheMiss, Error
from autotuned.base.version import __version__ as __version__

if TYPE_CHECKING:
    from autotuned.base.policy import TuningPolicy
    from autotuned.handle import Handle
    from autotuned.operators.batch_norm.functions import batch_norm, batch_norm_backward
    from autotuned.operators.batch_norm.problem import BatchNormProblem
    from autotuned.operators.conv.functions import conv, conv_backward_data, conv_backward_weight, conv_transpose
    from autotuned.operators.conv.problem import ConvProblem
    from autotuned.operators.matmul.functions import matmul
    from autotuned.operators.matmul.problem import MatmulProblem
    from autotuned.runtime.api import autotune_status, choices, settle, step, tuning_policy
    from autotuned.runtime.flags import get_flags, set_config, set_flags
    from autotuned.tunables.decorator import tunable

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "BackendError",
    "BatchNormProblem",
    "CacheMiss",
    "ConvProblem",
    "Error",
    "Handle",
    "MatmulProblem",
    "TuningPolicy",
    "autotune_status",
    "batch_norm",
    "batch_norm_backward",
    "choices",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "get_flags",
    "matmul",
    "set_config",
    "set_flags",
    "settle",
    "step",
    "tunable",
    "tuning_policy",
]

_HOMES = {
    "BatchNormProblem": "operators.batch_norm.problem",
    "ConvProblem": "operators.conv.problem",
    "Handle": "handle",
    "MatmulProblem": "operators.matmul.problem",
    "TuningPolicy": "base.policy",
    "autotune_status": "runtime.api",
    "batch_norm": "operators.batch_norm.functions",
    "batch_norm_backward": "operators.batch_norm.functions",
    "choices": "runtime.api",
    "conv": "operators.conv.functions",
    "conv_backward_data": "operators.conv.functions",
    "conv_backward_weight": "operators.conv.functions",
    "conv_transpose": "operators.conv.functions",
    "get_flags": "runtime.flags",
    "matmul": "operators.matmul.functions",
    "set_config": "runtime.flags",
    "set_flags": "runtime.flags",
    "settle": "runtime.api",
    "step": "runtime.api",
    "tunable": "tunables.decorator",
    "tuning_policy": "runtime.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
