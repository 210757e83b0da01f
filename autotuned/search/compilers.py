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
        # Listing is mostly Python, so a second thread for it would only take the GIL from the job more often.
        self._lister = ThreadPoolExecutor(1, thread_name_prefix="autotuned-list")
        self._may_work = threading.Event()
        self._may_work.set()
        # Python would otherwise work through both queues before it exits. Its own hook for that runs before atexit's.
        threading._register_atexit(self._cancel)  # type: ignore[attr-defined]

    def compile(self, device: Device, work: Callable[[], _Result]) -> Future[_Result]:
        return self._pool.submit(self._run, device, work)

    def list_candidates(self, device: Device, work: Callable[[], _Result]) -> Future[_Result]:
        return self._lister.submit(self._run, device, work)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No more work is begun while candidates are timed, which a fight for the GIL would disturb."""
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def give_way(self) -> None:
        """Called between pieces of work, on any thread."""
        if threading.current_thread().name.startswith("autotuned-"):
            self._may_work.wait()

    def _run(self, device: Device, work: Callable[[], _Result]) -> _Result:
        self.give_way()
        with device.outside_capture():
            return work()

    def _cancel(self) -> None:
        for pool in (self._lister, self._pool):
            pool.shutdown(wait=False, cancel_futures=True)


compilers = PerProcess(Compilers)
