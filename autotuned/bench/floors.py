"""The least time that a problem could take, by what a plain copy and a large matmul reach on its device."""

import functools
from collections.abc import Callable

import torch

from autotuned.bench import gpu
from autotuned.core.device import Device
from autotuned.core.problem import Problem

_ROUNDS = 4
# The bytes of the copy, the side of the matmul, and how many calls are timed together.
_ON_CPU, _ON_GPU = (32 << 20, 512, 1), (256 << 20, 4096, 5)


def floor_us(problem: Problem, device: Device) -> float:
    """The longer of moving every tensor once, and of the arithmetic. Only for a process that is about to end."""
    place, fields = "cpu" if device.name == "cpu" else "cuda", problem.stored_fields()
    arithmetic_us = problem.flops and problem.flops / _flops_per_us(place, fields["dtype"], fields.get("allow_tf32"))
    return max(problem.nbytes / _bytes_per_us(place), arithmetic_us)


@functools.cache
def _bytes_per_us(place: str) -> float:
    nbytes, _, calls = _ON_CPU if place == "cpu" else _ON_GPU
    source, target = torch.ones(2, nbytes // 4, dtype=torch.float32, device=place)
    return 2 * nbytes / _least_us(lambda: target.copy_(source), calls)


@functools.cache
def _flops_per_us(place: str, dtype: str, allow_tf32: bool | None) -> float:
    _, side, calls = _ON_CPU if place == "cpu" else _ON_GPU
    if place != "cpu":
        torch.set_float32_matmul_precision("high" if allow_tf32 else "highest")
    matrix = torch.randn(side, side, dtype=getattr(torch, dtype), device=place)
    with torch.autocast(place, enabled=False):
        return 2 * side**3 / _least_us(lambda: matrix @ matrix, calls)


def _least_us(run: Callable[[], object], calls: int) -> float:
    def seconds() -> float:
        began = gpu.clock()
        for _ in range(calls):
            run()
        return gpu.clock() - began

    return 1e6 * min(seconds() for _ in range(_ROUNDS)) / calls
