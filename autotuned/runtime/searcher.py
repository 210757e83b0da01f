"""Runs searches under their leases: one for the key, and one for the device while it is timed."""

import contextlib
import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from autotuned.base.errors import BackendError, DeviceLost, release_frames
from autotuned.cache.client import Client
from autotuned.cache.record import UNLIMITED
from autotuned.runtime import capture
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.state import ProblemState
from autotuned.search.choice import rank
from autotuned.search.contest import PendingSearch, Terms
from autotuned.search.limits import workspace_limit

_log = logging.getLogger("autotuned")

RETRY_S = 1.0
POLL_S = 0.01
_BACK_OFF_S = 60.0
_MOST_BUILDING = 12


class _Begun(NamedTuple):
    search: PendingSearch
    generation: int  # of the record that it started from


class Searcher:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client, self._ledger = client, ledger
        self.begun: dict[ProblemState, _Begun] = {}  # being built, or built and waiting for the device
        self._lock = threading.Lock()  # one search at a time, which the other threads share
        self._holder: int | None = None

    @property
    def is_interrupted(self) -> bool:
        """Whether this thread is in the middle of a search, as it can be in a signal handler."""
        return self._holder == threading.get_ident()

    def search(
        self, states: Iterable[ProblemState], waits_for_builds: bool = True, deadline: float | None = None
    ) -> Generator[ProblemState, None, None]:
        """Search those of `states` that nobody else is searching, and yield each that was dealt with.

        It stops where another thread or process has the device, unless there is a deadline to wait until. Unless it
        `waits_for_builds`, it also stops when all that it has begun are still being built on other threads.
        """
        if not self._lock.acquire(timeout=POLL_S if deadline else 0):
            return
        self._holder = threading.get_ident()
        remaining, taken = iter(states), list[ProblemState]()
        try:
            while True:
                while self._has_room(taken) and (state := next(remaining, None)):
                    if not capture.may_measure(state.subject.device):
                        return
                    if any(state.subject.key == other.subject.key for other in taken):
                        continue
                    is_free = self._begin(state)
                    if state in self.begun:
                        taken.append(state)
                    elif is_free or not state.needs_search:
                        yield state
                built = (one for one in taken if one not in self.begun or self.begun[one].search.is_built())
                if not (state := next(built, taken[0] if taken and waits_for_builds else None)):
                    return
                taken.remove(state)
                if not self._finish(state, deadline):
                    return
                yield state
        finally:
            self._holder = None
            self._lock.release()

    def abandon(self, state: ProblemState) -> None:
        if begun := self.begun.pop(state, None):
            self._client.release(state.subject.key)
            if not capture.may_measure(state.subject.device):  # destroying its plans might spoil a capture
                capture.keep(begun)

    def _has_room(self, taken: list[ProblemState]) -> bool:
        """Where builds run on this thread, taking on several problems would only keep them from other processes."""
        return not taken or (taken[0].subject.device.builds_in_background and len(taken) < _MOST_BUILDING)

    def _begin(self, state: ProblemState) -> bool:
        """Begin its search if it still needs one. False if another process has the key."""
        subject, begun = state.subject, self.begun.get(state)
        if begun and not begun.search.is_built():
            return True
        granted, stored = self._client.claim(subject.key)
        state.adopt(stored)
        state.retry_at = time.monotonic() + RETRY_S
        if granted and state.can_be_searched:
            if begun and begun.generation == state.stored.generation:
                return True
            terms = Terms(state.stored, not state.is_missing, functools.partial(self._client.trying, subject.key))
            state.failure, limit = None, workspace_limit()
            with self._attempt(state):
                limit = subject.device.free_memory() if limit == UNLIMITED else limit
                self.begun[state] = _Begun(subject.begin_search(terms, limit, state.policy), state.stored.generation)
                return True
        self.abandon(state)
        self._client.release(subject.key)
        return granted

    def _finish(self, state: ProblemState, deadline: float | None) -> bool:
        """False if the device could not be had. What was built is then kept, but the key is free for others."""
        subject = state.subject
        if not (begun := self.begun.get(state)):  # another thread has abandoned it
            return True
        with self._attempt(state):
            begun.search.wait_until_built()
            if not self._claim_device(state, deadline):
                self._client.release(subject.key)
                if subject.searches_at_call:
                    self.abandon(state)
                return False
            try:
                with subject.searching():
                    record = begun.search.measure()
            except DeviceLost:
                if begun.search.running:
                    self._client.ban(subject.key, begun.search.running)
                raise
            finally:
                self._client.release_device(subject.device.identity)
            self.begun.pop(state, None)
            state.searched = True
            winner = rank(dataclasses.replace(state.stored, record=record))
            # A record in which all failed keeps every process from running them. A function's may be one call's fault.
            if winner or (record.trials and not subject.searches_at_call):
                state.adopt(self._client.submit(record))
            if not winner:
                reasons = "; ".join(f"{trial.name}: {trial.rejected}" for trial in record.trials[:20])
                raise BackendError(f"no candidate passed ({reasons})" if reasons else "it has no candidates")
            self._ledger.add_search(subject.key.group, 0.0, finished=True)
            _log.info("tuned %s: %s, %.1f us", subject, winner[0].name, winner[0].time_us)
        return True

    def _claim_device(self, state: ProblemState, deadline: float | None) -> bool:
        device = state.subject.device
        if deadline is None and state.subject.searches_at_call:  # its builds can't be kept, so it waits a little
            deadline = time.monotonic() + RETRY_S
        while not capture.may_measure(device) or not self._client.claim_device(device.identity):
            if deadline is None or time.monotonic() > deadline:
                return False
            self._client.trying(state.subject.key, None)
            time.sleep(POLL_S)
        return True

    @contextlib.contextmanager
    def _attempt(self, state: ProblemState) -> Iterator[None]:
        """Counts a stretch of searching, and turns its failure into a note on the state, so that the job goes on."""
        began, subject = time.perf_counter(), state.subject
        try:
            yield
        except BaseException as error:
            self.begun.pop(state, None)
            self._client.release(subject.key)
            if not isinstance(error, BackendError | MemoryError) or isinstance(error, DeviceLost):
                raise
            release_frames(error)
            short_of_memory = isinstance(error, MemoryError)
            state.failure = f"{subject} could not be searched on {subject.device.name}: {error}"
            state.retry_at = time.monotonic() + _BACK_OFF_S if short_of_memory else float("inf")
            _log.log(logging.INFO if short_of_memory else logging.WARNING, "%s", state.failure)
        finally:
            self._ledger.add_search(subject.key.group, time.perf_counter() - began, finished=False)
