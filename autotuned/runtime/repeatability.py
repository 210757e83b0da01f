"""Whether the program has asked for the same bits on every run."""

import sys

from autotuned.base import settings


def is_repeatable() -> bool:
    """By our flag, or by any of PyTorch's switches."""
    if settings.get("FLAGS_cudnn_deterministic"):
        return True
    core = sys.modules.get("torch._C")
    return bool(
        core
        and (
            core._get_deterministic_algorithms() or core._get_cudnn_deterministic() or core._get_mkldnn_deterministic()
        )
    )
