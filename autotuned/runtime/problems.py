"""The problems that this process has met, within a bound, and their look-ups."""

import heapq
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Collection, Hashable

from autotuned.base import settings
from autotuned.cache.client import Client
from autotuned.runtime import window
from autotuned.runtime.ledger import Ledger
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import Subject

NEWS_INTERVAL_S = 1.0
_EVICTED_AT_ONCE = 16  # one in so many, which spreads the cost of finding the oldest over as many new problems
_FEW_PLANS = 1000  # so many are kept whatever they weigh, so that one model's plans don't push each other out
_MOST_GROWTH_BYTES = 512 << 20
_WEIGHED_EVERY = 64  # new problems


class Problems:
    def __init__(self, client: Client, ledger: Ledger, on_eviction: Callable[[ProblemState], None]) -> None:
        self.client, self._ledger, self._on_eviction = client, ledger, on_eviction
        self.news_at = -math.inf  # when a step last asked the daemon what has changed
        self._states: dict[Hashable, ProblemState] = {}
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._affordable, self._resident_before = sys.maxsize, math.inf

    def state(self, subject: Subject) -> ProblemState:
        identity = subject.key, subject.device.name, subject.families, subject.repeatable, subject.owner
        with self._lock:
            if identity not in self._states:
                if next(self._numbers) % _WEIGHED_EVERY == 0 and len(self._states) > _FEW_PLANS:
                    self._weigh()
                self.evict(room_for=1)
                self._states[identity] = ProblemState(subject, self._ledger.counters[subject.key.group], self.client)
            return self._states[identity]

    def all(self) -> list[ProblemState]:
        """Those that have been looked up."""
        return [state for state in list(self._states.values()) if state.looked_up_at is not None]

    def refresh(self, state: ProblemState, always: bool = False) -> None:
        """Look a problem up at first sight, and about once a second while no step brings news."""
        now, subject = time.monotonic(), state.subject
        with state.lock:
            first = state.looked_up_at is None
            if not (first or always or now > max(state.looked_up_at or 0, self.news_at) + NEWS_INTERVAL_S):
                return
            stored = self.client.lookup(subject.key)
            former_key = subject.former_key if first and not stored.record else None
            if former_key and (former := self.client.lookup(former_key)).record:
                subject.key, stored = former_key, former
            state.adopt(stored)
            state.looked_up_at = now
            if first and state.is_unconfirmed and window.switch_is_on():
                state.search_again()

    def take_news(self, changed: Collection[bytes] | None) -> None:
        """`changed` are the digests of keys whose records or overrides have changed, or None if any may have."""
        for state in self.all() if changed is None or changed else ():
            if changed is None or state.subject.key.digest in changed:
                state.adopt(self.client.lookup(state.subject.key))

    def evict(self, room_for: int = 0) -> None:
        """The least recently used go first."""
        with self._lock:
            most = min(settings.get("FLAGS_search_cache_max_number"), self._affordable)
            if (excess := len(self._states) + room_for - most) > 0:
                states, count = self._states, max(excess, most // _EVICTED_AT_ONCE)
                for identity in heapq.nsmallest(count, states, key=lambda one: states[one].last_used or math.inf):
                    state = states.pop(identity)
                    self._on_eviction(state)
                    state.release()

    def _weigh(self) -> None:
        """Keep fewer plans each time that the process has grown much while it had many on the CPU.

        oneDNN's plans grow with the tensors, to megabytes each, and keep the heap from reusing the gaps between them.
        So the whole process is weighed, and not the plans.
        """
        loaded = (state for state in self._states.values() if state.running and state.running.run)
        if sum(state.subject.device.name == "cpu" for state in loaded) <= _FEW_PLANS:
            return
        import psutil  # slow to import, and few jobs get here

        resident = psutil.Process().memory_info().rss
        if resident > self._resident_before + _MOST_GROWTH_BYTES:
            self._affordable, self._resident_before = max(len(self._states) * 3 // 4, _FEW_PLANS), resident
        self._resident_before = min(self._resident_before, resident)
