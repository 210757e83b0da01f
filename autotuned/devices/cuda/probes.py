"""Timing and output checks that run on the GPU."""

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


class Probes:
    def __init__(self, context: Context, modules: Modules, processors: int) -> None:
        self._context = context
        self._module = modules.load(SOURCE, {})
        arguments = [pointer(0), pointer(1), pointer(2)]
        self._find_nonfinite = self._module.launch("find_nonfinite", [8 * processors], [256], arguments)
        self._gather = self._module.launch("gather", [1], [256], arguments)
        self._request = context.allocate(2 * _MAILBOX_BYTES)
        self._reply = self._request + _MAILBOX_BYTES
        self._events: list[tuple[int, int]] = []
        self._spin = self._module.launch("spin", [1], [1], [pointer(0)])
        self._least_host_s = weakref.WeakKeyDictionary[Callable[[], object], float]()
        self._lock = threading.Lock()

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

    def all_finite(self, address: int, dtype: str, count: int) -> bool:
        with self._lock:
            self._send([count, ITEMSIZE[dtype] // 2, _EXPONENT_BITS[dtype]])
            self._context.fill(self._reply, 0, 4)
            self._find_nonfinite.run((address, self._request, self._reply), 0, 0, ())
            return not self._receive(np.empty(1, np.int32))[0]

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
