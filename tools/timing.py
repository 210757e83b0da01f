"""GPU timing for the benchmarks, on PyTorch's current stream."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from autotuned.core.plan import Plan
from autotuned.core.problem import Scalars

Run = Callable[[], object]

# About 150 us: more than the host takes to queue one timed call.
_SPIN_CYCLES = 300_000


@functools.cache
def _cache_filler() -> torch.Tensor:
    """Thrice L2's size. It is read: lines left dirty would be written back on the next kernel's time."""
    return torch.zeros(3 * torch.cuda.get_device_properties(0).L2_cache_size // 4, device="cuda")


def _event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


def device_us(runs: Sequence[Run], repeats: int = 7, flush: bool = True, spins: int = 1) -> list[float]:
    """Each run's median time on the device, from interleaved rounds; `flush` empties L2 before every call."""
    for run in runs:
        run()
    timed: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in runs]
    for _ in range(repeats):
        for run, pairs in zip(runs, timed, strict=True):
            torch.cuda._sleep(spins * _SPIN_CYCLES)  # type: ignore[no-untyped-call]
            if flush:
                _cache_filler().sum()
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


@functools.cache
def flops_per_us(dtype: str) -> float:
    """The arithmetic rate of a large matrix product, with TF32 for float32."""
    a = torch.randn(8192, 8192, device="cuda", dtype=getattr(torch, dtype))
    allowed, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    (took_us,) = device_us([lambda: a @ a.T], flush=False)
    torch.backends.cuda.matmul.allow_tf32 = allowed
    return 2 * 8192**3 / took_us


def warm_device_us(run: Run, calls: int = 5, repeats: int = 9) -> float:
    """The median device time of calls that follow each other, with L2 as they leave it."""

    def several() -> None:
        for _ in range(calls):
            run()

    return device_us([several], repeats, flush=False, spins=calls)[0] / calls


def host_us(run: Run, calls: int = 20, repeats: int = 5) -> float:
    """What a call costs the host, with the device's queue never full."""
    seconds = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            run()
        seconds.append(time.perf_counter() - began)
    return min(seconds) * 1e6 / calls


def plan_run(plan: Plan, tensors: Sequence[torch.Tensor | None], scalars: Scalars = ()) -> Run:
    """A call of `plan` with a workspace of its own. The caller keeps the tensors alive."""
    workspace = torch.empty(plan.workspace, dtype=torch.uint8, device="cuda")
    pointers = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: plan.run(pointers, workspace.data_ptr(), stream, scalars)
