"""What this process tells the daemon: its counts step by step, and the problems that it left untuned."""

import dataclasses
import heapq
import math
import time
from collections import Counter

from autotuned.cache.details import MOST_PROBLEMS, Details
from autotuned.cache.job import script_name
from autotuned.runtime import declined
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.problems import Problems
from autotuned.runtime.state import ProblemState

REPORT_INTERVAL_S = 1.0
_SEEN_INTERVAL_S = 5.0
_DETAILS_INTERVAL_S = 10.0


class Reporter:
    def __init__(self, problems: Problems, ledger: Ledger) -> None:
        self._problems, self._ledger = problems, ledger
        self._reported_at = self._seen_at = self._detailed_at = -math.inf
        self._untuned: dict[ProblemState, None] = {}

    def end_step(self, may_defer: bool) -> None:
        """Asking the daemon takes several percent of a short step, so those that `may_defer` share one report."""
        self._problems.news_at = now = time.monotonic()
        self._ledger.close_step(now)
        if may_defer and now < self._reported_at + REPORT_INTERVAL_S:
            return
        self._reported_at, steps = now, self._ledger.take_steps()
        if steps and now > self._detailed_at + _DETAILS_INTERVAL_S:
            self._detailed_at, steps[-1] = now, dataclasses.replace(steps[-1], details=self._details())
        self._problems.take_news(self._problems.client.report(*steps))

    def note_untuned(self, state: ProblemState) -> None:
        """It is handed in at first sight too, since a process may end without running its exit handlers."""
        self._untuned[state] = None
        if not state.reported_calls or time.monotonic() > self._seen_at + _SEEN_INTERVAL_S:
            untuned, self._untuned = self._untuned, {}
            self.hand_in(*untuned)

    def hand_in(self, *states: ProblemState) -> None:
        calls = {}
        for state in states:
            # The call that is being attended to has not been counted yet.
            if not state.stored.record and (more := max(state.calls, 1) - state.reported_calls) > 0:
                calls[state.subject.key], state.reported_calls = more, state.reported_calls + more
        if calls:
            self._problems.client.note_seen(calls)
        self._seen_at = time.monotonic()

    def close(self) -> None:
        self.hand_in(*(state for state in self._problems.all() if state.reported_calls))
        steps, rest = self._ledger.take_steps(), dataclasses.replace(self._ledger.take_rest(), details=self._details())
        if unreported := [*steps, rest] if rest.groups or rest.details else steps:
            self._problems.client.report(*unreported)

    def _details(self) -> Details | None:
        states, calls = heapq.nlargest(MOST_PROBLEMS, self._problems.all(), lambda state: state.calls), Counter[str]()
        for state in states:
            calls[state.subject.key.id] += state.calls
        if not (calls or declined.reasons):
            return None
        return Details(script_name(), self._ledger.step_seconds(), dict(calls), tuple(declined.reasons))
