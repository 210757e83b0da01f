"""This process's counts, in all and step by step."""

import operator
import time
from collections import Counter, defaultdict, deque

from autotuned._native.table import Counters
from autotuned.cache.usage import GroupUsage, StepUsage

_STEPS_REMEMBERED = 1000
_STEPS_TIMED = 100


def _sum(groups: dict[str, GroupUsage]) -> GroupUsage:
    return GroupUsage.total(usage.counts() for usage in groups.values())


def share(calls: int, usage: GroupUsage) -> float:
    return calls / max(usage.calls, 1)


class Ledger:
    def __init__(self) -> None:
        self.step_id = -1  # of the last iteration that has ended
        self.counters: defaultdict[str, Counters] = defaultdict(Counters)
        self.step_hit_rates: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self._step_ends = deque[float](maxlen=_STEPS_TIMED + 1)  # since the last search
        self._last_step: dict[str, GroupUsage] = {}
        self._searches = Counter[str]()
        self._search_seconds: defaultdict[str, float] = defaultdict(float)
        self._reported: dict[str, tuple[int, int, int, int, float, float]] = {}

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

    def _totals(self) -> dict[str, tuple[int, int, int, int, float, float]]:
        return {
            group: (
                calls.hits,
                calls.misses,
                calls.tuned,
                self._searches[group],
                self._search_seconds[group],
                calls.saved_ns / 1e9,
            )
            for group, calls in list(self.counters.items())
        }

    def total(self) -> GroupUsage:
        return _sum({group: GroupUsage(*counts) for group, counts in self._totals().items()})

    def last_step(self) -> GroupUsage:
        return _sum(self._last_step)

    def close_stretch(self) -> StepUsage:
        """All that was counted since the last time."""
        before, self._reported = self._reported, self._totals()
        groups = {
            group: GroupUsage(*map(operator.sub, counts, before.get(group, (0,) * 6)))
            for group, counts in self._reported.items()
            if counts != before.get(group)
        }
        return StepUsage(None, groups)

    def close_step(self) -> StepUsage:
        self.step_id += 1
        self._step_ends.append(time.monotonic())
        self._last_step = groups = self.close_stretch().groups
        # Only these two sums, since every step pays for them.
        hits = sum(usage.hits for usage in groups.values())
        misses = sum(usage.misses for usage in groups.values())
        self.step_hit_rates.append(share(hits, GroupUsage(hits, misses)))
        return StepUsage(self.step_id, groups)
