"""The PyTorch drop-in's public names."""

import torch  # noqa: F401  # first, since its import may load the drop-in

from autotuned.dropin import install
from autotuned.dropin.install import disable
from autotuned.operators.registry import OPERATORS

__all__ = ["disable", "enable"]


def enable(search: bool = True) -> None:
    """Take over the operators that we tune, and set the switch to `search`. Without it, stored winners still run."""
    install.enable(OPERATORS.values(), search)
