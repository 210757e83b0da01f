"""The part that each ATen operator plays in fusion. hook/operation.h reads it."""

import enum
from typing import NamedTuple

from autotuned.dropin.platform import overload_of


class Role(enum.IntEnum):
    """Any operator that has none counts as leaking a pointer to its tensors, which ends all deferring on them."""

    READS = 0  # and returns new tensors, or writes its first in place
    VIEWS = 1
    ALLOCATES = 2  # without reading its argument
    SHARES = 3  # comes before `tensor.data = other`, which takes the storage without asking for it
    COPIES = 4
    CASTS = 5
    ADDS = 6
    ACTIVATES = 7
    GATES = 8  # an activation's backward pass
    CONVOLVES = 9
    NORM = 10
    NORM_GRADIENT = 11


# A norm's arguments, by the names that its schemas give them.
_ARGUMENTS = (
    ("input",),
    ("grad_out", "grad_output"),
    ("weight",),
    ("bias",),
    ("running_mean",),
    ("running_var",),
    ("mean", "save_mean"),
    ("rstd", "save_invstd", "save_var"),
    ("training", "train"),
    ("momentum", "exponential_average_factor"),
    ("eps", "epsilon"),
)


class Link(NamedTuple):
    role: Role
    kind: int = 0  # which activation, or which norm

    def words(self, operator: str) -> list[int]:
        given = [argument.name for argument in overload_of(operator)._schema.arguments]
        return [*self, *(next((given.index(name) for name in names if name in given), -1) for names in _ARGUMENTS)]
