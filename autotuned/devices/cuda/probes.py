"""Timing and output checks that run on the GPU."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from autotuned._native.cuda import Context
from autotuned.base.dtypes import ITEMSIZE, STORAGE, Array
from autotuned.devices.cuda.modules import Modules, Source, pointer

SOURCE = Source.beside(__file__, "probes.cu")
_EXPONENT_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80, "float64": 0x7FF0}
_MOST_PICKS = 4096
_MAILBOX_BYTES = 8 * (_MOST_PICKS + 2)
_CYCLES_A_SECOND = 2e9
_UNKNOWN_HOST_S = 100e-6  # more than the host takes to launch any one candidate
_EVENTS_HOST_S = 40e-6
_SHARE_HELD = 4  # NCCL's kernels take up to 32 of an H100's 132 multiprocessors
_TICK_S, _SHORT_WAIT_S, _LONG_WAIT_S = 0.0002, 0.001, 0.02
_MOST_WAIT_S = 1.0  # by the host's clock, which goes on while the GPU serves other processes


class Probes:
    def __init__(self, context: Context, modules: Modules, processors: int, most_shared_bytes: int) -> None:
        self._context = context
        self._module = modules.load(SOURCE, {})
        arguments = [pointer(0), pointer(1), pointer(2)]
        self._count = self._module.launch("count_nonfinite", [8 * processors], [256], arguments)
        self._gather = self._module.launch("gather", [1], [256], arguments)
        self._request = context.allocate(2 * _MAILBOX_BYTES)
        self._reply = self._request + _MAILBOX_BYTES
        self._events: list[tuple[int, int]] = []
        self._spin = self._module.launch("spin", [1], [1], [pointer(0)])
        self._least_host_s = weakref.WeakKeyDictionary[Callable[[], object], float]()
        self._lock = threading.Lock()
        held = max(1, processors // _SHARE_HELD)
        self._occupy = self._module.launch("occupy", [held], [1024], arguments, most_shared_bytes)
        self._signals = np.ctypeslib.as_array(
            (ctypes.c_int * (1 + held)).from_address(context.allocate_on_host(4 + 4 * held))
        )
        self._side_stream = context.create_stream()

    def time(self, runs: Sequence[Callable[[], object]], calls: int) -> list[tuple[float, float]]:
        """The device spins while the host queues each run's calls, so that no gap between launches is timed."""
        context = self._context
        with self._lock:
            self._events += [(context.create_event(), context.create_event()) for _ in runs[len(self._events) :]]
            events, host_seconds = self._events[: len(runs)], []
            for run, (start, end) in zip(runs, events, strict=True):
                expected_s = self._least_host_s.get(run, _UNKNOWN_HOST_S)
                self._spin.run((int((2 * calls * expected_s + _EVENTS_HOST_S) * _CYCLES_A_SECOND),), 0, 0, ())
                context.record_event(start)
                began = time.perf_counter()
                for _ in range(calls):
                    run()
                host_seconds.append(time.perf_counter() - began)
                context.record_event(end)
                self._least_host_s[run] = min(expected_s, host_seconds[-1] / calls)
            context.synchronize()
            return [
                (context.elapsed_us(*pair) / calls, seconds * 1e6 / calls)
                for pair, seconds in zip(events, host_seconds, strict=True)
            ]

    def needs_whole_chip(self, run: Callable[[], object], time_us: float) -> bool:
        """A kernel that merely has fewer multiprocessors takes a third longer, or twice as long if it is persistent.

        A suspect gets a second, longer try. If even a tiny kernel is held up, other work is in the way.
        """
        allowed_s = 4e-6 * time_us
        with self._lock:
            return (
                self._is_held_up(run, allowed_s + _SHORT_WAIT_S)
                and self._is_held_up(run, allowed_s + _LONG_WAIT_S)
                and not self._is_held_up(lambda: self._spin.run((0,), 0, 0, ()), _LONG_WAIT_S)
            )

    def _is_held_up(self, run: Callable[[], object], patience_s: float) -> bool:
        """Patience is counted in the occupier's ticks, so that other processes' turns on the GPU don't use it up."""
        self._context.synchronize()
        self._signals[:] = 0
        ticks, most_ticks = self._signals[1:], int(2 * (patience_s + _LONG_WAIT_S) / _TICK_S)
        arguments = (self._signals.ctypes.data, most_ticks, int(_TICK_S * _CYCLES_A_SECOND))
        self._occupy.run(arguments, 0, self._side_stream, ())
        try:
            if not _comes_true(ticks.all, _MOST_WAIT_S):
                return False
            run()
            last_tick = ticks[0] + patience_s / _TICK_S
            _comes_true(lambda: ticks[0] > last_tick or self._context.is_idle(), patience_s + _MOST_WAIT_S)
            return bool(ticks[0] > last_tick) and not self._context.is_idle()
        finally:
            self._signals[0] = 1
            self._context.synchronize(self._side_stream)
            self._context.synchronize()

    def count_nonfinite(self, address: int, dtype: str, count: int) -> int:
        with self._lock:
            self._send([count, ITEMSIZE[dtype] // 2, _EXPONENT_BITS[dtype]])
            self._context.fill(self._reply, 0, 8)
            self._count.run((address, self._request, self._reply), 0, 0, ())
            return int(self._receive(np.empty(1, np.int64))[0])

    def gather(self, address: int, dtype: str, offsets: Array) -> Array:
        picked = np.empty(len(offsets), STORAGE[dtype])
        with self._lock:
            for start in range(0, len(offsets), _MOST_PICKS):
                part = offsets[start : start + _MOST_PICKS]
                self._send([len(part), picked.itemsize // 2, *part.tolist()])
                self._gather.run((address, self._request, self._reply), 0, 0, ())
                self._receive(picked[start : start + _MOST_PICKS])
        return picked

    def _send(self, words: list[int]) -> None:
        request = np.array(words, np.int64)
        self._context.copy(self._request, request.ctypes.data, request.nbytes)

    def _receive(self, into: Array) -> Array:
        self._context.copy(into.ctypes.data, self._reply, into.nbytes)
        return into


def _comes_true(condition: Callable[[], object], within_s: float) -> bool:
    """It looks once more after the deadline, so that a pause of this thread can't decide the answer."""
    deadline = time.monotonic() + within_s
    while time.monotonic() < deadline:
        if condition():
            return True
    return bool(condition())
