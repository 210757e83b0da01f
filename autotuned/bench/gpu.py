"""What can be measured only on a GPU."""

import math
import time
from collections.abc import Generator
from typing import Any

import torch

_cuda: Any = torch.cuda
_PROFILED_STEPS = 3


def is_used() -> bool:
    return bool(_cuda.is_initialized())


def is_capturing() -> bool:
    return is_used() and bool(_cuda.is_current_stream_capturing())


def clock() -> float:
    """Seconds, once the GPU has done all that it was given."""
    if is_used():
        _cuda.synchronize()
    return time.perf_counter()


def take_peak_bytes() -> int:
    """The most that PyTorch has had allocated since the last time."""
    peak = int(_cuda.max_memory_allocated())
    _cuda.reset_peak_memory_stats()
    return peak


def busy_ms() -> Generator[None, None, float]:
    """For how much of a step any kernel or copy runs. Yields for each step that must pass.

    The profiler slows the host, so the time between kernels means nothing here.
    """
    # The script may have its own profiler on, perhaps on this rank alone, which must stay in step with the others.
    if torch._C._autograd._profiler_enabled():
        yield from [None] * _PROFILED_STEPS
        return 0.0
    clock()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield from [None] * _PROFILED_STEPS
        clock()
    events = (event for event in profile.events() if event.device_type.name == "CUDA" and not event.is_user_annotation)
    busy_us, reached = 0.0, -math.inf
    for start, end in sorted((event.time_range.start, event.time_range.end) for event in events):
        busy_us += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy_us / 1e3 / _PROFILED_STEPS
