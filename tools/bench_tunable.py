"""What a cached call of an `@at.tunable` function adds to the function's own time.

python -m tools.bench_tunable
"""

import functools
import timeit
from typing import Any

import numpy as np
import torch

import autotuned as at
from tools.scratch_store import scratch_store

_CALLS = 50_000


def _kernel(x: Any, y: Any, *, block: int) -> None:
    pass


def _call_us(function: Any, *arrays: Any) -> float:
    return min(timeit.repeat(functools.partial(function, *arrays), number=_CALLS, repeat=7)) * 1e6 / _CALLS


def main() -> None:
    arrays: dict[str, Any] = {"NumPy": np.ones(8), "PyTorch, CPU": torch.ones(8)}
    if torch.cuda.is_available():
        arrays["PyTorch, GPU"] = torch.ones(8, device="cuda")
    tuned = at.tunable(group="nothing", configs=[{"block": 32}, {"block": 64}], key=lambda x, y: x.shape)(_kernel)
    with scratch_store():
        at.set_flags({"FLAGS_use_autotune": True})
        for name, array in arrays.items():
            tuned(array, array)
            added_us = _call_us(tuned, array, array) - _call_us(functools.partial(_kernel, block=32), array, array)
            print(f"{name}: {added_us:.2f} us added to a call with two arrays")


if __name__ == "__main__":
    main()
