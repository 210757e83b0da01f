"""A default stream that can fall behind the host: the GPU's, or without one a stand-in on the CPU."""

import ctypes
import functools
from pathlib import Path

import torch

from tests.support.emulated_gpu import compiled
from tests.support.light import HAS_GPU

_CYCLES_A_SECOND = 2e9


@functools.cache
def _stand_in():
    text, home = Path(__file__).with_suffix(".cpp").read_text(), Path(torch.__file__).parent
    options = f"-I{home}/include", f"-L{home}/lib", "-Wl,--no-as-needed", "-lc10", f"-DTORCH={torch.__version__}"
    return ctypes.CDLL(str(compiled(text, options)))


def enqueue(seconds):
    if HAS_GPU:
        torch.cuda._sleep(int(seconds * _CYCLES_A_SECOND))
    else:
        _stand_in().enqueue(ctypes.c_int64(int(seconds * 1e9)))


def synchronize():
    (torch.cuda if HAS_GPU else _stand_in()).synchronize()
