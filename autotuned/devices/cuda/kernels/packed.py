"""How many elements the accesses of packed.cuh can move at once."""

import math

from autotuned.base.dtypes import ITEMSIZE


def widest(dtype: str, *counts: int) -> int:
    """The most, up to 16 bytes' worth, that divide all these sizes and strides."""
    return math.gcd(16 // ITEMSIZE[dtype], *counts)
