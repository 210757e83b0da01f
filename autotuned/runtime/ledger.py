"""This process's counts, in all and step by step."""

import operator
import threading
from collections import Counter, defaultdict, deque

from autotuned._native.table import Counters
from autotuned.cache.usage import Counts, GroupUsage, StepUsage

_STEPS_REMEMBERED = 1000
_STEPS_TIMED = 100

_Totals = dict[str, Counts]  # by group


def share(calls: int, usage: GroupUsage) -> float:
    return calls / max(usage.calls, 1)


def _between(before: _Totals, after: _Totals) -> _Totals:
    return {
        group: tuple(map(operator.sub, counts, before.get(group, (0,) * 6)))
        for group, counts in after.items()
        if counts != before.get(group)
    }


def _hit_rate(step: StepUsage) -> float:
    hits = misses = 0.0
    for counts in step.groups.values():
        hits, misses = hits + counts[0], misses + counts[1]
    return hits / max(hits + misses, 1)


class Ledger:
    """A step's end only notes the totals. The rest is done for many steps at once, while its code is in the cache."""

    def __init__(self) -> None:
        self.step_id = -1  # of the last iteration that has ended
        self.counters: defaultdict[str, Counters] = defaultdict(Counters)
        self._hit_rates: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self._step_ends = deque[float](maxlen=_STEPS_TIMED + 1)  # since the last search
        self._searches = Counter[str]()
        self._search_seconds: defaultdict[str, float] = defaultdict(float)
        self._marks = deque[tuple[int, _Totals]]()  # the ends of steps that are not yet worked out
        self._worked_out: _Totals = {}
        self._untaken: list[StepUsage] = []
        self._lock = threading.RLock()  # another thread may ask for the status

    def add_search(self, group: str, seconds: float, finished: bool) -> None:
        self._searches[group] += finished
        self._search_seconds[group] += seconds
        self.restart_step_clock()

    def restart_step_clock(self) -> None:
        self._step_ends.clear()

    def step_seconds(self) -> float:
        """The mean of the latest steps since a search, by the host's clock; 0 if there has been none."""
        ends = list(self._step_ends)
        return (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else 0.0

    def total(self) -> GroupUsage:
        return GroupUsage.total(self._totals().values())

    def step_hit_rates(self) -> list[float]:
        with self._lock:
            self._work_out_steps()
            return list(self._hit_rates)

    def close_step(self, now: float) -> None:
        self.step_id += 1
        self._step_ends.append(now)
        self._marks.append((self.step_id, self._totals()))

    def take_steps(self) -> list[StepUsage]:
        """Those that have ended since the last time."""
        with self._lock:
            self._work_out_steps()
            steps, self._untaken = self._untaken, []
            return steps

    def take_rest(self) -> StepUsage:
        """After `take_steps`: what was counted since the last step."""
        with self._lock:
            return self._usage_up_to(None, self._totals())

    def _work_out_steps(self) -> None:
        while self._marks:
            step = self._usage_up_to(*self._marks.popleft())
            self._untaken.append(step)
            self._hit_rates.append(_hit_rate(step))

    def _usage_up_to(self, step: int | None, totals: _Totals) -> StepUsage:
        before, self._worked_out = self._worked_out, totals
        return StepUsage(step, _between(before, totals))

    def _totals(self) -> _Totals:
        searches, seconds = self._searches.get, self._search_seconds.get
        return {
            group: (one.hits, one.misses, one.tuned, searches(group, 0), seconds(group, 0.0), one.saved_ns / 1e9)
            for group, one in list(self.counters.items())
        }
