"""Runs searches under their leases: one for the key, and one for the device while it is timed."""

import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from autotuned.base.errors import BackendError, DeviceLost
from autotuned.cache.client import Client
from autotuned.cache.record import UNLIMITED
from autotuned.runtime import capture
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.state import Entry
from autotuned.search.choice import rank
from autotuned.search.contest import PendingSearch, Terms
from autotuned.search.limits import workspace_limit
from autotuned.search.search import COMPILER_THREADS

_log = logging.getLogger("autotuned")

RETRY_S = 1.0
POLL_S = 0.01
_BACK_OFF_S = 60.0
_MOST_KEYS_HELD = 8


class Searcher:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self.client, self._ledger = client, ledger
        self._lock = threading.Lock()  # one search at a time, which the other threads share

    def search(self, entries: Iterable[Entry], deadline: float | None = None) -> Iterator[Entry]:
        """Search those of `entries` that nobody else is searching, and yield each that was dealt with.

        Without a deadline it waits for nothing, and stops where another thread or process has the device.
        """
        if capture.is_under_way() or not self._lock.acquire(timeout=POLL_S if deadline else 0):
            return
        try:
            remaining = iter(entries)
            while True:
                with ExitStack() as leases:
                    if not (batch := self._begin_batch(remaining, leases)):
                        return
                    # Another thread may drop an entry's pending search at any moment.
                    for entry in batch:
                        with self._attempt(entry):
                            if pending := entry.pending:
                                pending[1].wait_until_built()
                    for entry in batch:
                        if (pending := entry.pending) and not self._finish(entry, pending[1], deadline):
                            return
                        yield entry
        finally:
            self._lock.release()

    def _begin_batch(self, remaining: Iterator[Entry], leases: ExitStack) -> list[Entry]:
        """Take on one problem, or several if that keeps the compiler's threads busy."""
        batch: list[Entry] = []
        compiles = 0
        for entry in remaining:
            if any(entry.subject.key == other.subject.key for other in batch):
                continue
            granted, stored = self.client.claim(entry.subject.key)
            if granted:
                leases.callback(self.client.release, entry.subject.key)
            entry.adopt(stored)
            entry.retry_at = time.monotonic() + RETRY_S
            if not entry.can_be_searched:
                entry.pending = None
            elif granted:
                compiles += self._begin(entry)
            else:
                continue
            batch.append(entry)
            if not 0 < compiles < COMPILER_THREADS or len(batch) == _MOST_KEYS_HELD:
                break
        return batch

    def _begin(self, entry: Entry) -> int:
        if (pending := entry.pending) and pending[0] == entry.stored.generation:
            return 0
        subject, limit = entry.subject, workspace_limit()
        terms = Terms(entry.stored, not entry.is_missing, functools.partial(self.client.trying, subject.key))
        entry.pending = entry.failure = None
        with self._attempt(entry):
            limit = subject.device.free_memory() if limit == UNLIMITED else limit
            entry.pending = entry.stored.generation, subject.begin_search(terms, limit, entry.policy)
        return pending[1].compiles if (pending := entry.pending) else 0

    def _finish(self, entry: Entry, search: PendingSearch, deadline: float | None) -> bool:
        subject = entry.subject
        while capture.is_under_way() or not self.client.claim_device(subject.device.identity):
            if deadline is None or time.monotonic() > deadline:
                return False
            self.client.trying(subject.key, None)
            time.sleep(POLL_S)
        with self._attempt(entry):
            try:
                record = search.measure()
            except DeviceLost:
                if search.running:
                    self.client.ban(subject.key, search.running)
                raise
            finally:
                self.client.release_device(subject.device.identity)
            entry.pending, entry.searched = None, True
            winner = rank(dataclasses.replace(entry.stored, record=record))
            if not winner:
                reasons = "; ".join(f"{trial.name}: {trial.rejected}" for trial in record.trials[:20])
                raise BackendError(f"no candidate passed ({reasons})" if reasons else "it has no candidates")
            entry.adopt(self.client.submit(record))
            self._ledger.add_search(subject.key.group, 0.0, finished=True)
            _log.info("tuned %s: %s, %.1f us", subject, winner[0].name, winner[0].time_us)
        return True

    def _attempt(self, entry: Entry) -> "_Attempt":
        return _Attempt(entry, self._ledger)


@dataclasses.dataclass
class _Attempt:
    """Counts a stretch of searching, and turns its failure into a note on the entry: the job goes on."""

    entry: Entry
    ledger: Ledger

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        entry = self.entry
        self.ledger.add_search(entry.subject.key.group, time.perf_counter() - self._began, finished=False)
        if error is not None:
            entry.pending = None
        if not isinstance(error, BackendError | MemoryError) or isinstance(error, DeviceLost):
            return False
        short_of_memory = isinstance(error, MemoryError)
        entry.failure = f"{entry.subject} could not be searched on {entry.subject.device.name}: {error}"
        entry.retry_at = time.monotonic() + _BACK_OFF_S if short_of_memory else float("inf")
        _log.log(logging.INFO if short_of_memory else logging.WARNING, "%s", entry.failure)
        return True
