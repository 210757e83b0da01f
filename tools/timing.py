"""GPU timing for the benchmarks, on PyTorch's current stream."""

import functools
import statistics
from collections.abc import Callable, Sequence

import torch

from autotuned.backends.plan import Plan
from autotuned.ops.problem import Scalars

Run = Callable[[], object]

# About 150 us: more than the host takes to queue one timed call.
_SPIN_CYCLES = 300_000


@functools.cache
def _cache_filler() -> torch.Tensor:
    return torch.empty(3 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda")


def _event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


def device_us(runs: Sequence[Run], repeats: int = 7, flush: bool = True) -> list[float]:
    """Each run's median time on the device, from interleaved rounds; `flush` overwrites L2 before every call."""
    for run in runs:
        run()
    timed: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in runs]
    for _ in range(repeats):
        for run, pairs in zip(runs, timed, strict=True):
            torch.cuda._sleep(_SPIN_CYCLES)  # type: ignore[no-untyped-call]
            if flush:
                _cache_filler().zero_()
            start = _event()
            run()
            pairs.append((start, _event()))
    torch.cuda.synchronize()
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in pairs) for pairs in timed]


@functools.cache
def copy_bytes_per_us() -> float:
    """Memory bandwidth: bytes read plus bytes written by a large copy."""
    source = torch.rand(1 << 28, device="cuda")
    destination = torch.empty_like(source)
    return 2 * source.nbytes / device_us([lambda: destination.copy_(source)])[0]


def plan_run(plan: Plan, tensors: Sequence[torch.Tensor | None], scalars: Scalars = ()) -> Run:
    """A call of `plan` with a workspace of its own. The caller keeps the tensors alive."""
    workspace = torch.empty(plan.workspace, dtype=torch.uint8, device="cuda")
    pointers = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: plan.run(pointers, workspace.data_ptr(), stream, scalars)
