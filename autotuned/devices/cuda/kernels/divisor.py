"""Division by a launch's constant, which a GPU does far faster as a multiplication."""

import ctypes

from autotuned.base.layout import ceil_div


class Divisor(ctypes.Structure):
    """As in divisor.cuh."""

    _fields_ = (("value", ctypes.c_int64), ("multiplier", ctypes.c_uint64), ("shift", ctypes.c_int))

    def __init__(self, value: int) -> None:
        # Granlund and Montgomery's method: exact for every dividend below 2^63.
        shift = (value - 1).bit_length()
        super().__init__(value, ceil_div(1 << (63 + shift), value), shift)
