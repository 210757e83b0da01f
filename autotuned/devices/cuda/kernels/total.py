"""The launch of a module's kernel `total`, which adds parts up as total.cuh does."""

import ctypes
from collections.abc import Sequence

from autotuned._native.cuda import Launch
from autotuned.base.layout import ceil_div
from autotuned.devices.cuda.modules import Argument, Module, constant

_LANES, _MOST_ROWS = 32, 32  # together, the threads of total.cuh
_PARTS_A_THREAD, _LEAST_THREADS = 8, 256


def total_launch(module: Module, tensors: Sequence[Argument], parts: int, size: int, pitch: int) -> Launch:
    """`tensors` are the parts and then each result, which gets a row of the grid."""
    rows = min(ceil_div(parts, _PARTS_A_THREAD), _MOST_ROWS)
    lanes = _LANES * max(1, _LEAST_THREADS // (_LANES * rows))
    sizes = [constant(ctypes.c_int64(count)) for count in (parts, size, pitch)]
    return module.launch("total", [ceil_div(size, lanes), len(tensors) - 1], [lanes, rows], [*tensors, *sizes])
