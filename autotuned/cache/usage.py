"""What a process tells the daemon about its calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotuned.cache.details import DETAILS, Details

MAX_SEEN = 10_000  # untuned problems that are remembered

Counts = Sequence[float]  # a GroupUsage's fields, in order


@dataclass(frozen=True)
class GroupUsage:
    """One group's counts in one step."""

    hits: int = 0
    misses: int = 0
    tuned: int = 0  # calls that ran a measured winner
    searches: int = 0
    search_seconds: float = 0.0
    saved_seconds: float = 0.0  # a difference of recorded kernel times, which need not show in the job's own time

    @property
    def calls(self) -> int:
        return self.hits + self.misses

    def counts(self) -> Counts:
        whole = map(int, (self.hits, self.misses, self.tuned, self.searches))
        return (*whole, float(self.search_seconds), float(self.saved_seconds))

    @classmethod
    def total(cls, rows: Iterable[Counts]) -> "GroupUsage":
        hits, misses, tuned, searches, search_seconds, saved_seconds = map(sum, zip((0,) * 6, *rows, strict=False))
        return cls(int(hits), int(misses), int(tuned), int(searches), float(search_seconds), float(saved_seconds))

    def __add__(self, other: "GroupUsage") -> "GroupUsage":
        return GroupUsage.total((self.counts(), other.counts()))


@dataclass(frozen=True)
class StepUsage:
    step: int | None  # None for calls that no step followed
    groups: dict[str, Counts]
    details: Details | None = None

    def rows(self) -> Mapping[Any, Counts | Details]:
        return {**self.groups, DETAILS: self.details} if self.details else self.groups
