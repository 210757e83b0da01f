"""Search for the fastest kernels once, check the winner, and share it with every process.

Names load on first use, so that importing the package (as the daemon and `import torch` do) costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotuned.errors import ArgumentError, ArgumentTypeError, BackendError, CacheMiss, Error

if TYPE_CHECKING:
    from autotuned.control.api import autotune_status, choices, settle, step, tuning_policy
    from autotuned.control.flags import get_flags, set_config, set_flags
    from autotuned.control.policy import TuningPolicy
    from autotuned.ops.batch_norm import batch_norm, batch_norm_backward
    from autotuned.ops.batch_norm_problem import BatchNormProblem
    from autotuned.ops.conv import conv, conv_backward_data, conv_backward_weight, conv_transpose
    from autotuned.ops.conv_problem import ConvProblem
    from autotuned.ops.handle import Handle
    from autotuned.ops.matmul import matmul
    from autotuned.ops.matmul_problem import MatmulProblem
    from autotuned.tunables.decorator import tunable

__version__ = "0.1.0"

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
    "BatchNormProblem": "ops.batch_norm_problem",
    "ConvProblem": "ops.conv_problem",
    "Handle": "ops.handle",
    "MatmulProblem": "ops.matmul_problem",
    "TuningPolicy": "control.policy",
    "autotune_status": "control.api",
    "batch_norm": "ops.batch_norm",
    "batch_norm_backward": "ops.batch_norm",
    "choices": "control.api",
    "conv": "ops.conv",
    "conv_backward_data": "ops.conv",
    "conv_backward_weight": "ops.conv",
    "conv_transpose": "ops.conv",
    "get_flags": "control.flags",
    "matmul": "ops.matmul",
    "set_config": "control.flags",
    "set_flags": "control.flags",
    "settle": "control.api",
    "step": "control.api",
    "tunable": "tunables.decorator",
    "tuning_policy": "control.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
