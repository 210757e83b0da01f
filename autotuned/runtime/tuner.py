"""This process's problems, and when each is looked up or searched."""

import atexit
import heapq
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from autotuned._native.table import Table
from autotuned.base import settings
from autotuned.base.policy import TuningPolicy
from autotuned.cache.client import Client
from autotuned.cache.key import Key
from autotuned.runtime import capture, scopes, window
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.scopes import Scope
from autotuned.runtime.searcher import POLL_S, RETRY_S, Searcher
from autotuned.runtime.state import Entry
from autotuned.runtime.subject import Subject
from autotuned.runtime.tensors.frameworks import make_reader

_FORCING = (TuningPolicy.SEARCH, TuningPolicy.SEARCH_DB_UPDATE)
_STEP_OVERDUE_S = 60.0
_SEEN_INTERVAL_S = 5.0
_REPORT_INTERVAL_S = 0.1
_ROUTES_A_PLAN = 4
_STORE_SETTINGS = {"AUTOTUNED_DIR", "AUTOTUNED_REMOTE", "AUTOTUNED_SNAPSHOT", "AUTOTUNED_FROZEN", "AUTOTUNED_JOB"}

TABLE = Table(make_reader, 1)


class Tuner:
    def __init__(self) -> None:
        settings.check_environment()
        settings.apply_log_level()
        self.step_id = -1
        self.program_steps = False  # whether the program has called at.step() itself
        self.ledger = Ledger()
        self.entries: dict[tuple[Key, str, frozenset[str], object], Entry] = {}
        self._searcher = Searcher(Client(), self.ledger)
        self._lock = threading.RLock()
        self._queue: dict[Entry, float] = {}  # for the step's end, each with its allowance
        self._queued_at = 0.0
        self._stepped_at = self._reported_at = self._seen_noted_at = -math.inf
        self._own_seconds = 0.0  # spent searching on this process's own initiative
        self._untuned_calls = Counter[Key]()
        self._resize()

    @property
    def client(self) -> Client:
        return self._searcher.client

    def entry(self, subject: Subject) -> Entry:
        identity = subject.key, subject.device.name, subject.families, subject.owner
        with self._lock:
            if identity not in self.entries:
                self._evict(settings.get("FLAGS_search_cache_max_number") - 1)
                self.entries[identity] = Entry(subject, self.ledger.counters[subject.key.group])
            return self.entries[identity]

    def attend(self, entry: Entry, handle: Scope | None = None, differentiated: bool = False) -> tuple[bool, bool]:
        """Do what a call needs before it runs. Returns whether it is a hit, and whether later calls need nothing."""
        now = time.monotonic()
        hit = entry.running is not None
        hit |= self.refresh(entry, now)
        if settings.get("AUTOTUNED_FROZEN"):
            return hit, True
        policy = self.apply_policy(entry, handle)
        if policy == TuningPolicy.DB_CLEAN:
            return hit, False
        if entry.stored.record:
            entry.choose()  # finds out whether the record loads
        if not entry.needs_search:
            self._dequeue(entry)
            return hit, True
        if entry.stored.record and policy not in _FORCING and not window.switch_is_on():
            return hit, True

        self._count_unsearched(entry, now)
        if policy in _FORCING:
            if now >= entry.retry_at:
                list(self._searcher.search([entry]))
        elif self._own_seconds < (allowance := window.allowance_s(entry, self.step_id + 1)):
            self._enqueue(entry, allowance, now)
        step_is_coming = (differentiated or self.step_id >= 0) and now < self._queued_at + _STEP_OVERDUE_S
        if entry in self._queue and now >= entry.retry_at and not step_is_coming:
            self._search_queued([entry])
        return hit, not entry.needs_search

    def refresh(self, entry: Entry, now: float, always: bool = False) -> bool:
        """Look a problem up at first sight, and about once a second while no step brings news. True if stored."""
        with entry.lock:
            first = entry.looked_up_at is None
            if first or always or now > max(entry.looked_up_at or 0, self._stepped_at) + RETRY_S:
                entry.adopt(self.client.lookup(entry.subject.key))
                entry.looked_up_at = now
            record, threshold = entry.stored.record, settings.get("AUTOTUNED_THRESHOLD")
            # Near ties could trade places for ever, so there is a last contest, as in TensorFlow.
            unconfirmed = record and record.wins < threshold and record.generation < 5 * threshold**2
            if first and unconfirmed and window.switch_is_on():
                entry.search_again()
        return record is not None

    def apply_policy(self, entry: Entry, handle: Scope | None) -> TuningPolicy:
        scope, key = scopes.in_force(entry.subject.device, handle), entry.subject.key
        entry.policy = scope.policy
        if scope.policy == TuningPolicy.DB_CLEAN:
            self._dequeue(entry)
            if entry.stored.record:
                self.client.remove(key)
                entry.forget()
                entry.adopt(self.client.lookup(key))
        elif key.digest not in scope.redone and (
            scope.policy == TuningPolicy.SEARCH_DB_UPDATE
            or (scope.policy == TuningPolicy.DB_UPDATE and window.switch_is_on())
        ):
            scope.redone.add(key.digest)
            entry.adopt(self.client.lookup(key))
            entry.search_again()
        return scope.policy

    def prepare_to_find(self, entry: Entry, handle: Scope | None) -> bool:
        """Bring an entry up to date for an explicit request, and say whether that may search."""
        self.refresh(entry, time.monotonic(), always=True)
        if settings.get("AUTOTUNED_FROZEN") or self.apply_policy(entry, handle) == TuningPolicy.DB_CLEAN:
            return False
        if entry.stored.record:
            entry.choose()  # finds out whether the record loads
        return True

    def step(self, may_defer: bool = False) -> None:
        """Asking the daemon takes several percent of a short step, so those that `may_defer` share one report."""
        if self._queue:
            may_defer = False
            self._search_queued(list(self._queue))
        with self._lock:
            self.step_id += 1
            self._stepped_at = self._queued_at = time.monotonic()
            usage = self.ledger.close_step(self.step_id)
        if may_defer and self._stepped_at < self._reported_at + _REPORT_INTERVAL_S:
            self.client.defer(usage)
            return
        self._reported_at = self._stepped_at
        changed = self.client.report(usage)
        if changed is None or changed:
            for entry in self.attended():
                if changed is None or entry.subject.key.digest in changed:
                    entry.adopt(self.client.lookup(entry.subject.key))

    def complete(self, entries: Sequence[Entry], deadline: float) -> Iterator[Entry]:
        """Search or await each of `entries`, and yield it once that has succeeded or failed."""
        waiting = dict.fromkeys(entries)
        for entry in entries:
            entry.failure = None
        while True:
            for entry in [entry for entry in waiting if not entry.can_be_searched or entry.failure]:
                del waiting[entry]
                yield entry
            if not waiting or time.monotonic() > deadline:
                return
            before = len(waiting)
            for entry in self._searcher.search((e for e in list(waiting) if time.monotonic() <= deadline), deadline):
                del waiting[entry]
                yield entry
            if len(waiting) == before:
                time.sleep(5 * POLL_S)

    def will_search(self, entry: Entry) -> bool:
        """Whether a search of `entry` is wanted, and had to be put off."""
        return entry.needs_search and (entry in self._queue or entry.policy in _FORCING)

    def attended(self) -> list[Entry]:
        return [entry for entry in list(self.entries.values()) if entry.looked_up_at is not None]

    def settings_changed(self, changed: set[str]) -> None:
        store_changed = bool(changed & _STORE_SETTINGS)
        with self._lock:
            if store_changed or changed & window.SETTINGS:
                self._queue.clear()
            if store_changed:
                self.close()
                self._searcher.client = Client()
            for entry in list(self.entries.values()):
                if store_changed:
                    entry.forget()
                    entry.looked_up_at, entry.running = None, None
                entry.reconsider()
            self._resize()

    def close(self) -> None:
        self._note_seen(time.monotonic())
        if (usage := self.ledger.close_step(None)).groups:
            self.client.report(usage)
        self.client.close()

    def _resize(self) -> None:
        most = settings.get("FLAGS_search_cache_max_number")
        self._evict(most)
        TABLE.capacity = min(_ROUTES_A_PLAN * most, 2**31)
        TABLE.clear()

    def _evict(self, most: int) -> None:
        excess = len(self.entries) - most
        for identity in heapq.nsmallest(excess, self.entries, key=lambda i: self.entries[i].last_used or math.inf):
            entry = self.entries.pop(identity)
            self._queue.pop(entry, None)
            entry.release()

    def _count_unsearched(self, entry: Entry, now: float) -> None:
        entry.calls += 1
        if entry.last_iteration != self.step_id + 1:
            entry.last_iteration = self.step_id + 1
            entry.steps_met += 1
        if entry.stored.record is None:
            self._untuned_calls[entry.subject.key] += 1
            # At first sight too, since a process may end without running its exit handlers.
            if entry.calls == 1 or now > self._seen_noted_at + _SEEN_INTERVAL_S:
                self._note_seen(now)

    def _note_seen(self, now: float) -> None:
        calls, self._untuned_calls, self._seen_noted_at = self._untuned_calls, Counter(), now
        if calls:
            self.client.note_seen(dict(calls))

    def _enqueue(self, entry: Entry, allowance: float, now: float) -> None:
        if not self._queue:
            self._queued_at = now
        self._queue[entry] = allowance

    def _dequeue(self, entry: Entry) -> None:
        self._queue.pop(entry, None)
        entry.abandon_search()

    def _search_queued(self, entries: Sequence[Entry]) -> None:
        began, spent = time.monotonic(), self._own_seconds

        def affordable() -> Iterator[Entry]:
            for entry in entries:
                if not entry.needs_search or spent + time.monotonic() - began >= self._queue.get(entry, 0.0):
                    self._dequeue(entry)
                elif not entry.failure or began >= entry.retry_at:
                    yield entry

        before = self.ledger.total().search_seconds
        for entry in self._searcher.search(affordable()):
            self._queue.pop(entry, None)
        self._own_seconds += self.ledger.total().search_seconds - before


_current: Tuner | None = None
_creating = threading.Lock()


def tuner() -> Tuner:
    global _current
    if _current is None:
        with _creating:
            _current = _current or Tuner()
    return _current


def started() -> Tuner | None:
    return _current


@atexit.register
def shut_down() -> None:
    """Hand in what is left, and start afresh on the next call."""
    global _current
    ending, _current = _current, None
    TABLE.clear()
    scopes.forget_environment()
    if ending:
        ending.close()


def _start_afresh_in_child() -> None:
    global _current, _creating
    capture.keep(_current)  # its plans are the parent's, and must not be destroyed here
    _current, _creating = None, threading.Lock()
    TABLE.clear()


os.register_at_fork(after_in_child=_start_afresh_in_child)
