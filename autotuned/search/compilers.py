"""The threads that compile candidates while the job goes on."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from autotuned.base.caching import PerProcess
from autotuned.core.device import Device

_Result = TypeVar("_Result")


class Compilers:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(min(12, len(os.sched_getaffinity(0))), thread_name_prefix="autotuned-compile")
        self._may_work = threading.Event()
        self._may_work.set()
        # Python would otherwise work through the queue before it exits. Its own hook for that runs before atexit's.
        threading._register_atexit(self._cancel)  # type: ignore[attr-defined]

    def compile(self, device: Device, work: Callable[[], _Result]) -> Future[_Result]:
        return self._pool.submit(self._run, device, work)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No more work is begun while candidates are timed, which a fight for the GIL would disturb."""
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def _run(self, device: Device, work: Callable[[], _Result]) -> _Result:
        self._may_work.wait()
        with device.outside_capture():
            return work()

    def _cancel(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


compilers = PerProcess(Compilers)
