"""The PyTorch drop-in's public names."""

from contextlib import AbstractContextManager

import torch  # noqa: F401  # first, since its import may load the drop-in

from autotuned.dropin import install
from autotuned.dropin.install import disable
from autotuned.operators.registry import OPERATORS

__all__ = ["disable", "enable"]


def enable(search: bool = True) -> AbstractContextManager[object]:
    """Take over the operators that we tune, and set the switch to `search`. Without it, stored winners still run.

    In a `with` statement, the end of the block puts both back as they were.
    """
    return install.enable(OPERATORS.values(), search)
