"""Which problems are searched, and when."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autotuned._native.table import Sightings
from autotuned.base import settings
from autotuned.base.policy import TuningPolicy
from autotuned.runtime import payoff, scopes, window
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.payoff import Prospect
from autotuned.runtime.problems import Problems
from autotuned.runtime.scopes import Scope
from autotuned.runtime.searcher import POLL_S, Searcher
from autotuned.runtime.state import ProblemState

_FORCING = (TuningPolicy.SEARCH, TuningPolicy.SEARCH_DB_UPDATE)
_STEP_OVERDUE_S = 60.0
_TURN_S = 1.5  # after so long, a step begins no more searches that we chose ourselves
_LEAST_PAUSE_S = 0.05


class _Wish(NamedTuple):
    """Why a problem is queued."""

    allowance_s: float  # it may be searched while the process has spent less than this on its own initiative
    prospect: Prospect | None  # None if a tuning range or the window asked for it, whatever it repays


class Scheduler:
    def __init__(self, problems: Problems, searcher: Searcher, ledger: Ledger, sightings: Sightings) -> None:
        self._problems, self._searcher, self._ledger, self._sightings = problems, searcher, ledger, sightings
        self._queue: dict[ProblemState, _Wish] = {}
        self._began = self._awaits_step_since = time.monotonic()
        self._stepped_at, self._step_s = -math.inf, 0.0
        self._own_s = self._unsteady_s = 0.0  # spent on this process's own initiative, and of that on unsteady problems

    @property
    def job_s(self) -> float:
        return max(time.monotonic() - self._began - self._sightings.paused_s, POLL_S)

    def attend(
        self, state: ProblemState, handle: Scope | None, differentiated: bool, prospect: Prospect | None = None
    ) -> bool:
        """Do what a call needs before it runs, and say whether later calls need nothing.

        The drop-in's calls come with a `prospect`, which takes the place of the window.
        """
        self._problems.refresh(state)
        if settings.get("AUTOTUNED_FROZEN"):
            return True
        if (policy := self._apply_policy(state, handle)) == TuningPolicy.DB_CLEAN:
            return False
        if state.stored.record:
            state.choose()  # finds out whether the record loads
        if not state.needs_search:
            self.dequeue(state)
            return True
        if policy in _FORCING:
            if time.monotonic() >= state.retry_at:
                list(self._searcher.search([state]))
        elif state.stored.record and not window.switch_is_on():
            return True
        else:
            self._consider(state, prospect)
            self._search_at_call(state, differentiated)
        return not state.needs_search

    def prepare_to_find(self, state: ProblemState, handle: Scope | None) -> bool:
        """Bring a problem up to date for an explicit request, and say whether that may search."""
        self._problems.refresh(state, always=True)
        if settings.get("AUTOTUNED_FROZEN") or self._apply_policy(state, handle) == TuningPolicy.DB_CLEAN:
            return False
        if state.stored.record:
            state.choose()  # finds out whether the record loads
        return True

    def complete(self, states: Sequence[ProblemState], deadline: float) -> Iterator[ProblemState]:
        """Search or await each of `states`, and yield it once that has succeeded or failed."""
        waiting = dict.fromkeys(states)
        for state in states:
            state.failure = None
        while True:
            for state in [state for state in waiting if state.failure or state.evicted or not state.needs_search]:
                del waiting[state]
                yield state
            if not waiting or time.monotonic() > deadline or self._searcher.is_interrupted:
                return
            before, in_time = len(waiting), (state for state in list(waiting) if time.monotonic() <= deadline)
            for state in self._searcher.search(in_time, deadline=deadline):
                del waiting[state]
                yield state
            if len(waiting) == before:
                time.sleep(5 * POLL_S)

    def end_step(self) -> bool:
        """Search what is queued, now that activations are freed and no collective is in flight. True if any was."""
        now = time.monotonic()
        self._step_s = now - self._stepped_at if self._stepped_at > 0 else self.job_s
        if not self._queue:  # as in nearly every step
            self._stepped_at = self._awaits_step_since = now
            self._sightings.next_turn = math.inf
            return False
        searched = self._take_turn(list(self._queue), _TURN_S)
        self._stepped_at = self._awaits_step_since = time.monotonic()
        self._plan_next_turn(self._stepped_at + self._step_allowed_s)
        return searched

    def dequeue(self, state: ProblemState) -> None:
        self._queue.pop(state, None)
        self._searcher.abandon(state)

    def clear(self) -> None:
        for state in [*self._queue, *self._searcher.begun]:
            self.dequeue(state)

    @property
    def _step_allowed_s(self) -> float:
        """After so long without a step, calls that nothing differentiates belong to validation or inference."""
        return 1.0 + 2 * self._step_s

    def _apply_policy(self, state: ProblemState, handle: Scope | None) -> TuningPolicy:
        scope, key, client = scopes.in_force(state.subject.device, handle), state.subject.key, self._problems.client
        state.policy = scope.policy
        if scope.policy == TuningPolicy.DB_CLEAN:
            self.dequeue(state)
            if state.stored.record:
                client.remove(key)
                state.forget()
                state.adopt(client.lookup(key))
        elif key.digest not in scope.redone and (
            scope.policy == TuningPolicy.SEARCH_DB_UPDATE
            or (scope.policy == TuningPolicy.DB_UPDATE and window.switch_is_on())
        ):
            scope.redone.add(key.digest)
            state.adopt(client.lookup(key))
            state.search_again()
        return scope.policy

    def _consider(self, state: ProblemState, prospect: Prospect | None) -> None:
        iteration, budget_s = self._ledger.step_id + 1, settings.get("AUTOTUNED_BUDGET_S")
        if state.last_iteration != iteration:
            state.last_iteration, state.steps_met = iteration, state.steps_met + 1
        if window.asks_for_all(iteration):
            wish = _Wish(budget_s, None)
        elif not window.leaves_it_to_us() or (prospect and state.ignores_winners):
            return
        elif prospect:
            wish = _Wish(budget_s if prospect.repays else 0, prospect)
        else:
            wish = _Wish(budget_s * window.share_of_budget(state, iteration), None)
        if self._own_s < wish.allowance_s:
            if not self._queue:
                self._awaits_step_since = time.monotonic()
            self._queue[state] = wish

    def _search_at_call(self, state: ProblemState, differentiated: bool) -> None:
        """A training process waits for its step's end, unless that is overdue."""
        now, wish = time.monotonic(), self._queue.get(state)
        overdue = now > self._awaits_step_since + _STEP_OVERDUE_S
        if wish and not wish.prospect:
            step_is_coming = (differentiated or self._ledger.step_id >= 0) and not state.subject.searches_at_call
            if now >= state.retry_at and (overdue or not step_is_coming):
                self._take_turn([state], 0)
            if state.subject.searches_at_call:
                self.dequeue(state)
        elif not overdue and (differentiated or now < self._stepped_at + self._step_allowed_s):
            self._plan_next_turn(now + self._step_allowed_s)
        elif now >= self._sightings.next_turn or self._sightings.next_turn == math.inf:
            self._take_turn(list(self._queue), 0)
            # The job gets at least as much time as the searches.
            self._plan_next_turn(time.monotonic() + max(time.monotonic() - now, _LEAST_PAUSE_S))

    def _plan_next_turn(self, at: float) -> None:
        wishes = [wish.prospect for wish in list(self._queue.values()) if wish.prospect]
        if not any(prospect.steady for prospect in wishes):
            at = max(at, time.monotonic() + self._unsteady_s / payoff.SHARE_FOR_UNSTEADY - self.job_s)
        self._sightings.next_turn = at if wishes else math.inf

    def _take_turn(self, states: Sequence[ProblemState], turn_s: float) -> bool:
        """Those that were asked for are all searched. Of the others, the costliest go first until the time is up."""
        began, wishes, begun = time.monotonic(), dict(self._queue), set(self._searcher.begun)
        asked = [state for state in states if state in wishes and not wishes[state].prospect]
        chosen = {state: prospect for state in states if state in wishes and (prospect := wishes[state].prospect)}

        def affordable(candidates: Sequence[ProblemState]) -> Iterator[ProblemState]:
            for state in candidates:
                spent_s = self._own_s + time.monotonic() - began
                if not state.needs_search or spent_s >= wishes[state].allowance_s or state.retry_at == math.inf:
                    self.dequeue(state)
                elif state in chosen and state not in begun and time.monotonic() > began + max(turn_s, POLL_S):
                    continue
                elif state in chosen and not chosen[state].steady:
                    if self._unsteady_s < payoff.SHARE_FOR_UNSTEADY * self.job_s and began >= state.retry_at:
                        yield state
                elif not state.failure or began >= state.retry_at:
                    yield state

        done = list(self._searcher.search(affordable(asked))) if asked else []
        costliest = sorted(chosen, key=lambda state: -chosen[state].worth)
        with contextlib.closing(self._searcher.search(affordable(costliest), waits_for_builds=False)) as searches:
            last = time.monotonic()
            for state in searches:
                done.append(state)
                self._unsteady_s += 0 if chosen[state].steady else time.monotonic() - last
                if (last := time.monotonic()) > began + turn_s:
                    break
        if any(not chosen[state].steady for state in chosen.keys() & self._searcher.begun.keys() - begun):
            self._unsteady_s += time.monotonic() - last  # for listing their candidates
        for state in done:
            self._queue.pop(state, None)
        self._own_s += time.monotonic() - began
        self._sightings.paused_s += time.monotonic() - began
        return bool(done)
