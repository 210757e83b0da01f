"""Pairs up two sets of records, and tells which pairs differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from autotuned.cli.summary import Summary


class Change(NamedTuple):
    a: Summary
    b: Summary

    @property
    def speed(self) -> float:
        """Of b, as a multiple of a's."""
        return self.a.time_us / self.b.time_us if self.a.time_us and self.b.time_us else 1.0


@dataclass
class Changes:
    changed: list[Change] = field(default_factory=list)  # the worst loss of speed first
    only_in_a: list[Summary] = field(default_factory=list)
    only_in_b: list[Summary] = field(default_factory=list)
    unchanged: int = 0


def compare(a: Iterable[Summary], b: Iterable[Summary], threshold: float) -> Changes:
    """Each record of `b` meets the one with its key in `a`, else the newest library's for its problem and device."""
    earlier: dict[object, list[Summary]] = {}
    for summary in a:
        earlier.setdefault(_subject(summary), []).append(summary)
    found, paired = Changes(), set()
    for new in b:
        if not (rivals := earlier.get(_subject(new))):
            found.only_in_b.append(new)
            continue
        old = next((rival for rival in rivals if rival.id == new.id), None) or max(rivals, key=_library_version)
        paired.add(old.id)
        change = Change(old, new)
        if old.winner != new.winner or max(change.speed, 1 / change.speed) > 1 + threshold:
            found.changed.append(change)
        else:
            found.unchanged += 1
    found.changed.sort(key=lambda change: change.speed)
    found.only_in_a = [summary for rivals in earlier.values() for summary in rivals if summary.id not in paired]
    return found


def _subject(summary: Summary) -> object:
    return summary.group, repr(sorted(summary.problem.items())), summary.model, summary.deterministic


def _library_version(summary: Summary) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", summary.library)))
