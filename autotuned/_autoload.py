"""Runs at the end of `import torch`, where an exception would break the import and any work would slow it."""

import os
import warnings

from autotuned.base import settings

_SWITCHES = ("FLAGS_use_autotune", "AUTOTUNED_SNAPSHOT", "AUTOTUNED_FROZEN")


def autoload() -> None:
    try:
        if any(settings.peek(name) for name in _SWITCHES):
            from autotuned.dropin.install import install
            from autotuned.operators.registry import OPERATORS

            install(OPERATORS.values())
            if "_AUTOTUNED_BENCH" in os.environ:
                from autotuned.bench.conductor import Conductor

                Conductor()
    except Exception as error:
        warnings.warn(f"autotuned leaves PyTorch as it is: {error}", stacklevel=1)
