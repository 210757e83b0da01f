"""The built-in operators. A record of any other group is a user's `tunable` function."""

import contextlib
from importlib import import_module

from autotuned.base.errors import BackendError
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.problem import Fields

_FOLDERS = (
    "conv",
    "batch_norm",
    "matmul",
    "max_pool",
    "layer_norm",
    "rms_norm",
    "group_norm",
    "max_pool3d",
    "resample",
    "elementwise",
    "cat",
    "reduction",
    "log_softmax",
    "attention",
    "chain",
    "conv_chain",
)
_DESCRIPTORS: list[Operator] = [import_module(f"autotuned.operators.{folder}").OPERATOR for folder in _FOLDERS]
OPERATORS = {operator.group: operator for operator in _DESCRIPTORS}


def caption(group: str, fields: Fields) -> str:
    """A stored problem in one line."""
    try:
        if group in OPERATORS:
            return " ".join(OPERATORS[group].problem.caption(fields))
        return " ".join([group, f"key={fields['key']!r}", *fields["arrays"]])
    except (KeyError, TypeError):  # a later release's record
        return " ".join([group, *(f"{name}={value}" for name, value in fields.items())])


def libraries(device: Device) -> set[str]:
    """Those that the keys of the operators' problems name on `device`."""
    found = {device.library}
    for operator in OPERATORS.values():
        with contextlib.suppress(BackendError):
            found.add(operator.library(device))
    return found
