"""All of this process's tuning state. A forked child starts afresh."""

import atexit
import logging
import os
from collections.abc import Callable

from autotuned._native.table import Sightings, Table
from autotuned.base import settings
from autotuned.base.caching import PerProcess
from autotuned.base.policy import TuningPolicy
from autotuned.cache.client import Client
from autotuned.runtime import scopes, window
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.payoff import Prospect
from autotuned.runtime.problems import Problems
from autotuned.runtime.reporter import Reporter
from autotuned.runtime.scheduler import Scheduler
from autotuned.runtime.scopes import Scope
from autotuned.runtime.searcher import Searcher
from autotuned.runtime.state import ProblemState
from autotuned.runtime.tensors.frameworks import make_reader

_log = logging.getLogger("autotuned")

_ROUTES_A_PLAN = 4
_STORE_SETTINGS = {"AUTOTUNED_DIR", "AUTOTUNED_REMOTE", "AUTOTUNED_SNAPSHOT", "AUTOTUNED_FROZEN", "AUTOTUNED_JOB"}

# The native hook holds the addresses of these two, so they are cleared and never replaced.
TABLE, SIGHTINGS = Table(make_reader, 1), Sightings()
# The drop-in's way to plan the calls that never reached Python, within a time limit in seconds.
catch_ups: list[Callable[[float], None]] = []


class Process:
    def __init__(self) -> None:
        settings.check_environment()
        settings.apply_log_level()
        self.ledger = Ledger()
        self.program_steps = False  # whether the program has called at.step() itself
        self._has_told_of_repeatability = False
        self._open()

    def _open(self) -> None:
        self.client = Client()
        self.problems = Problems(self.client, self.ledger, self._let_go)
        self.searcher = Searcher(self.client, self.ledger)
        self.scheduler = Scheduler(self.problems, self.searcher, self.ledger, SIGHTINGS)
        self.reporter = Reporter(self.problems, self.ledger)
        self._reroute()

    def attend(
        self,
        state: ProblemState,
        handle: Scope | None = None,
        differentiated: bool = False,
        prospect: Prospect | None = None,
    ) -> tuple[bool, bool]:
        """Do what a call needs before it runs. Returns whether it is a hit, and whether later calls need nothing."""
        self.problems.refresh(state)
        hit = state.running is not None or state.stored.record is not None
        settled = self.scheduler.attend(state, handle, differentiated, prospect)
        if not settled and not state.stored.record and state.policy != TuningPolicy.DB_CLEAN:
            self.reporter.note_untuned(state)
        if state.ignores_winners and not self._has_told_of_repeatability:
            self._has_told_of_repeatability = True
            _log.warning(
                "autotuned: repeatable results were asked for, so no measured winner runs. To have both, run "
                "`autotuned tune --seen` after this job, and from then on set AUTOTUNED_FROZEN=1"
            )
        return hit, settled

    def step(self, may_defer: bool = False) -> None:
        searched = self.scheduler.end_step()
        self.reporter.end_step(may_defer and not searched)
        SIGHTINGS.step += 1
        if settings.get("AUTOTUNED_TUNING_RANGE"):
            self._set_wakes()

    def catch_up(self, limit_s: float) -> None:
        for catch_up in catch_ups:
            catch_up(limit_s)

    def policy_changed(self) -> None:
        TABLE.epoch += 1
        self._set_wakes()

    def _reroute(self) -> None:
        TABLE.capacity = min(_ROUTES_A_PLAN * settings.get("FLAGS_search_cache_max_number"), 2**31)
        TABLE.clear()
        self._set_wakes()

    def settings_changed(self, changed: set[str]) -> None:
        if changed & _STORE_SETTINGS:
            self.close()
            for state in self.problems.all():
                state.release()
            self._open()
            return
        if changed & window.SETTINGS:
            self.scheduler.clear()
        for state in self.problems.all():
            self.searcher.abandon(state)
            state.reconsider()
        self.problems.evict()
        self._reroute()

    def close(self) -> None:
        self.scheduler.clear()
        self.reporter.close()
        self.client.close()

    def _set_wakes(self) -> None:
        """Where the user has said what is to happen at every call, the drop-in may leave out none."""
        told = settings.get("AUTOTUNED_FROZEN") or scopes.any_policy() or window.asks_for_all(self.ledger.step_id + 1)
        SIGHTINGS.wakes_always, SIGHTINGS.wakes_on_new = told, settings.get("FLAGS_cudnn_deterministic")

    def _let_go(self, state: ProblemState) -> None:
        self.scheduler.dequeue(state)
        if state.reported_calls:
            self.reporter.hand_in(state)


process = PerProcess(Process)


@atexit.register
def shut_down() -> None:
    """Hand in what is left, and start afresh on the next call."""
    ending = process.forget()
    _forget_calls()
    scopes.forget_environment()
    if ending:
        ending.close()


def _forget_calls() -> None:
    TABLE.clear()
    SIGHTINGS.clear()


os.register_at_fork(after_in_child=_forget_calls)
