"""One problem in this process: what the cache says of it, and what runs for it."""

import dataclasses
import logging
import threading

from autotuned._native.table import Counters, Running, Slot
from autotuned.base import settings
from autotuned.base.errors import BackendError, CacheMiss, DeviceLost, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import UNLIMITED, Stored, Trial
from autotuned.runtime import capture
from autotuned.runtime.subject import Subject
from autotuned.search.choice import rank
from autotuned.search.contest import PendingSearch
from autotuned.search.limits import workspace_limit

_log = logging.getLogger("autotuned")


class Entry(Slot):
    def __init__(self, subject: Subject, counters: Counters) -> None:
        self.subject, self.counters = subject, counters
        self.lock = threading.RLock()
        self.stored = Stored()
        self.looked_up_at: float | None = None
        self.evicted = False
        self.policy = TuningPolicy.NONE  # of the call that last asked for a search

        self.redo_generation = 0  # records up to this generation are to be searched again
        self.searched = False
        self.pending: tuple[int, PendingSearch] | None = None  # built for a generation, waiting for the device
        self.retry_at = 0.0
        self.failure: str | None = None

        # Counted only while there is something to search.
        self.calls = 0
        self.steps_met = 0
        self.last_iteration = -1

        self._chosen = False
        self._memory_limit = UNLIMITED  # lowered when a workspace could not be allocated

    @property
    def is_missing(self) -> bool:
        if self.stored.record is None or self.stored.generation <= self.redo_generation:
            return True
        # Last resorts are not timed until all else is ruled out, as a lower limit or a ban may have done by now.
        return not self.searched and not self._has_choice

    @property
    def _has_choice(self) -> bool:
        if self._chosen and self.running and self.running.tuned:
            return True
        return bool(rank(self.stored, workspace_limit(), self.subject.families))

    @property
    def needs_search(self) -> bool:
        return self.is_missing or self._has_more_to_offer()

    @property
    def can_be_searched(self) -> bool:
        return self.needs_search and not self.evicted and (self.pending is not None or self.subject.can_search())

    def _has_more_to_offer(self) -> bool:
        record = self.stored.record
        if record is None or self.searched:
            return False
        if self.subject.families - record.coverage.families:
            return True
        limit, covered = workspace_limit(), record.coverage.workspace_limit
        return covered < limit and (limit != UNLIMITED or covered < self.subject.device.free_memory())

    def search_again(self) -> None:
        self.redo_generation = self.stored.generation
        self.retry_at = 0.0
        self.version += 1

    def adopt(self, stored: Stored) -> None:
        with self.lock:
            if stored.generation == 0:  # a removal leaves a tombstone, so any record known here was merely lost
                stored = dataclasses.replace(self.stored, pin=stored.pin, bans=stored.bans)
            elif stored.generation < self.stored.generation:  # a new store, which counts from 1 again
                self.redo_generation = 0
            if stored != self.stored:
                self.stored = stored
                self._unchoose()

    def forget(self) -> None:
        with self.lock:
            self.stored, self.redo_generation = Stored(), 0
            self._unchoose()

    def abandon_search(self) -> None:
        """Let go of what was built for a search that waited for the device."""
        if self.pending and not capture.is_under_way():
            self.pending = None

    def reconsider(self) -> None:
        """The settings have changed."""
        with self.lock:
            self._memory_limit, self.searched, self.pending, self.retry_at = UNLIMITED, False, None, 0.0
            self._unchoose()

    def _unchoose(self) -> None:
        self._chosen = False
        self.version += 1

    def release(self) -> None:
        with self.lock:
            self._unchoose()
            self.evicted, self.running, self.pending, self.stored = True, None, None, Stored()

    def _usable_workspace(self) -> int:
        return min(workspace_limit(), self._memory_limit)

    def ranked(self) -> list[Trial]:
        return rank(self.stored, self._usable_workspace(), self.subject.families)

    def choose(self) -> Running:
        """What runs under today's record and limits, loaded if need be."""
        with self.lock:
            if not self._chosen or self.running is None:
                self.running = self._winner() or self._interim()
                self._chosen = True
            return self.running

    def with_less_workspace(self, failed: Running) -> Running:
        """The record stays as it is. Asking again on every call would stall the framework's allocator each time."""
        with self.lock:
            self._memory_limit = min(self._memory_limit, failed.workspace - 1)
            self._unchoose()
            try:
                return self.choose()
            except BackendError:
                self._memory_limit = UNLIMITED
                raise OutOfMemory(f"no workspace could be allocated for {self.subject}; free some memory") from None

    def _winner(self) -> Running | None:
        limit = self._usable_workspace()  # read once, as another thread may be setting it
        ranked, record = rank(self.stored, limit, self.subject.families), self.stored.record
        if not ranked or record is None:
            return None
        choice = ranked[0]
        try:
            # A vendor that tunes too may by now have a faster kernel under the same name.
            if self.running and self.running.name == choice.name and not self.subject.device.policy_variable:
                run, workspace = self.running.run, self.running.workspace
            else:
                _, run, workspace = self.subject.load(choice.name, record.artifacts)
            if workspace > limit:
                raise BackendError(f"it now needs {workspace} bytes of workspace, not {choice.workspace}")
        except (DeviceLost, OutOfMemory):
            raise
        except BackendError as error:
            _log.warning("the stored winner of %s, %s, can't be used: %s", self.subject, choice.name, error)
            if not self.searched:
                self.search_again()
            return None
        baselines = [t for t in ranked if t.stock] or [t for t in ranked if t.name == record.heuristic] or [choice]
        return Running(choice.name, run, workspace, tuned=True, saved_us=baselines[0].time_us - choice.time_us)

    def _interim(self) -> Running:
        if settings.get("AUTOTUNED_FROZEN") and self._memory_limit == UNLIMITED and not self.subject.optional:
            raise CacheMiss(
                f"frozen mode has no usable record of {self.subject} for {self.subject.key.device} with "
                f"{self.subject.key.library}; tune it with AUTOTUNED_FROZEN off, or name a snapshot that has it"
            )
        return Running(*self.subject.guess(self._usable_workspace(), self.stored.bans, self.policy))
