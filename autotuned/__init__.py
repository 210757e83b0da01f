"""Search for the fastest kernels once, check the winner, and share it with every process.

Names load on first use, so that importing the package (as the daemon and `import torch` do) costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotuned.errors import ArgumentError, ArgumentTypeError, BackendError, CacheMiss, Error

if TYPE_CHECKING:
    from autotuned.control.policy import TuningPolicy
    from autotuned.ops.batch_norm_problem import BatchNormProblem
    from autotuned.ops.conv_problem import ConvProblem
    from autotuned.ops.matmul_problem import MatmulProblem

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "BackendError",
    "BatchNormProblem",
    "CacheMiss",
    "ConvProblem",
    "Error",
    "MatmulProblem",
    "TuningPolicy",
]

_HOMES = {
    "BatchNormProblem": "ops.batch_norm_problem",
    "ConvProblem": "ops.conv_problem",
    "MatmulProblem": "ops.matmul_problem",
    "TuningPolicy": "control.policy",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
