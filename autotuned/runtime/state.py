"""One problem's state in this process: what the cache says of it, and what runs for it."""

import dataclasses
import logging
import threading
from typing import Protocol

from autotuned._native.table import Counters, Running, Slot
from autotuned.base import settings
from autotuned.base.errors import BackendError, CacheMiss, DeviceLost, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import UNLIMITED, Record, Stored, Trial
from autotuned.core.plan import Artifacts
from autotuned.runtime.subject import FailedCheck, Loaded, Subject
from autotuned.search.choice import rank
from autotuned.search.contest import BANNED, NEEDS_WORKSPACE, NOT_BUILT
from autotuned.search.limits import workspace_limit
from autotuned.search.vetting import WHOLE_CHIP

_log = logging.getLogger("autotuned")

_MOST_CONTESTS = 5  # near ties could trade places for ever, so there is a last contest, as in TensorFlow


class Cache(Protocol):
    def submit(self, record: Record) -> Stored: ...

    def has_group(self, group: str) -> bool: ...


class ProblemState(Slot):
    """`Problems` owns it. The searcher keeps the outcome of the last search here, and the scheduler its counts."""

    def __init__(self, subject: Subject, counters: Counters, cache: Cache) -> None:
        self.subject, self.counters, self._cache = subject, counters, cache
        self.lock = threading.RLock()
        self.stored = Stored()
        self.looked_up_at: float | None = None
        self.evicted = False
        self.policy = TuningPolicy.NONE  # of the call that last asked for a search
        self.reported_calls = 0  # those that the daemon has been told of, for `tune --seen`

        self.redo_generation = 0  # records up to this generation are to be searched again
        self.searched = False
        self.retry_at = 0.0
        self.failure: str | None = None

        self.steps_met = 0  # counted only while there is something to search
        self.last_iteration = -1

        self._chosen = False
        self._memory_limit = UNLIMITED  # lowered when a workspace could not be allocated
        self._unusable: dict[str, str] = {}  # the record's candidates that failed here, with their reasons

    @property
    def is_missing(self) -> bool:
        if self.stored.record is None or self.stored.generation <= self.redo_generation:
            return True
        # Last resorts are not timed until all else is ruled out, as a lower limit or a ban may have done by now.
        return not self.searched and not (self._chosen and self.is_tuned) and not self._ranked(workspace_limit())

    @property
    def is_unconfirmed(self) -> bool:
        """Whether its winner has yet to win as often as is asked for, on a quiet machine."""
        record, threshold = self.stored.record, settings.get("AUTOTUNED_THRESHOLD")
        return record is not None and record.wins < threshold and record.generation < _MOST_CONTESTS * threshold**2

    @property
    def is_tuned(self) -> bool:
        return self.running is not None and self.running.tuned

    @property
    def is_chosen(self) -> bool:
        """False if the last choice was only for the moment, because the winner could not be checked then."""
        return self._chosen

    @property
    def needs_search(self) -> bool:
        return self.is_missing or self._has_more_to_offer()

    @property
    def can_be_searched(self) -> bool:
        return self.needs_search and not self.evicted and self.subject.can_search()

    @property
    def ignores_winners(self) -> bool:
        return self.subject.repeatable and not settings.get("AUTOTUNED_FROZEN")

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
                self.stored, self._unusable = stored, {}
                self._unchoose()
                self.subject.hear_news()

    def forget(self) -> None:
        with self.lock:
            self.stored, self.redo_generation, self._unusable = Stored(), 0, {}
            self._unchoose()

    def reconsider(self) -> None:
        """The settings have changed."""
        with self.lock:
            self._memory_limit, self.searched, self.retry_at = UNLIMITED, False, 0.0
            self._unchoose()

    def release(self) -> None:
        with self.lock:
            self._unchoose()
            self.evicted, self.running, self.stored = True, None, Stored()

    def ranked(self) -> list[Trial]:
        return self._ranked(min(workspace_limit(), self._memory_limit))

    def choose(self) -> Running:
        """What runs under today's record and limits, loaded if need be."""
        with self.lock:
            if not self._chosen or self.running is None:
                limit = min(workspace_limit(), self._memory_limit)  # read once, as another thread may be setting it
                try:
                    winner, final = None if self.ignores_winners else self._winner(limit), True
                except OutOfMemory:
                    winner, final = None, False
                self.running = winner or self._default(limit, may_miss=not final)
                self._chosen = final
            return self.running

    def load(self, trial: Trial, by_name: bool = False) -> Running:
        """A candidate of the record, which is checked first unless the record vouches for the very code.

        One that the program asks for `by_name` has to be right, but need not be fit to be a winner.
        """
        with self.lock:
            record, running = self.stored.record, self.running
            assert record
            # A vendor that tunes too may by now have a faster kernel under the same name.
            if running and running.tuned and running.name == trial.name and not self.subject.device.policy_variable:
                loaded = Loaded(trial.name, running.run, running.workspace)
            else:
                loaded = self.subject.load(dataclasses.replace(trial, vetted=trial.vetted or by_name), record)
            if loaded.checked_now is not None and not by_name:
                self._amend(dataclasses.replace(trial, vetted=True), loaded.checked_now)
            passed = [other for other in record.trials if other.rejected is None]
            baselines = [t for t in passed if t.stock and t.family in self.subject.families]
            baselines = baselines or [t for t in passed if t.name == record.heuristic] or [trial]
            return Running(trial.name, loaded.run, loaded.workspace, True, baselines[0].time_us - trial.time_us)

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

    def _unchoose(self) -> None:
        self._chosen = False
        self.version += 1

    def _ranked(self, limit: int) -> list[Trial]:
        stored = self.stored
        if stored.record and self._unusable:
            usable = tuple(trial for trial in stored.record.trials if trial.name not in self._unusable)
            stored = dataclasses.replace(stored, record=dataclasses.replace(stored.record, trials=usable))
        return rank(stored, limit, self.subject.families)

    def _winner(self, limit: int) -> Running | None:
        """The best of the record's candidates that loads and passes here."""
        while ranked := self._ranked(limit):
            choice = ranked[0]
            try:
                if (running := self.load(choice)).workspace <= limit:
                    return running
                raise BackendError(f"it now needs {running.workspace} bytes of workspace, not {choice.workspace}")
            except (DeviceLost, OutOfMemory):
                raise
            except BackendError as error:
                _log.info("the stored winner of %s, %s, can't be used: %s", self.subject, choice.name, error)
                self._unusable[choice.name] = str(error)
                # A candidate that was vetted has failed for a reason of this node's, such as its compiler.
                if isinstance(error, FailedCheck) and not choice.vetted:
                    self._amend(Trial(choice.name, workspace=choice.workspace, rejected=str(error)), {})
                elif not self.searched:
                    self.search_again()
        return None

    def _amend(self, trial: Trial, artifacts: Artifacts) -> None:
        """Hand in the outcome of a check, so that other processes need not repeat it."""
        record = self.stored.record
        if record and not settings.get("AUTOTUNED_FROZEN"):
            trials = tuple(trial if other.name == trial.name else other for other in record.trials)
            self.redo_generation += self.redo_generation == record.generation
            code, generation = {**record.artifacts, **artifacts}, record.generation + 1
            amended = dataclasses.replace(record, generation=generation, trials=trials, artifacts=code)
            self.stored = self._cache.submit(amended)

    def _default(self, limit: int, may_miss: bool) -> Running:
        subject, record = self.subject, self.stored.record
        must_hit = (
            settings.get("AUTOTUNED_FROZEN") and self._memory_limit == UNLIMITED and not (may_miss or subject.may_miss)
        )
        # A snapshot that is older than an operator has no record of it at all, and must go on working.
        if must_hit and (not subject.has_stock or self._cache.has_group(subject.key.group)):
            raise CacheMiss(
                f"frozen mode has no usable record of {subject} for {subject.key.device} with "
                f"{subject.key.library}; tune it with AUTOTUNED_FROZEN off, or name a snapshot that has it"
            )
        trials = record.trials if record else ()
        reasons = {trial.name: trial.rejected for trial in trials} | self._unusable
        # For repeatable results, only a wrong result may count against a candidate. The rest depends on when and where.
        harmless = (NEEDS_WORKSPACE, BANNED, *((NOT_BUILT, WHOLE_CHIP) if self.ignores_winners else ()))
        rejected = {name for name, reason in reasons.items() if reason and not reason.startswith(harmless)}
        return Running(*subject.default(limit, self.stored.bans, rejected, self.policy)[:3])
