"""Pairs up two sets of records, and tells which pairs differ."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from autotuned.cache import codec
from autotuned.cache.entry import Damaged, Entry, pack, unpack
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.summary import Summary, summarise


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


class _Listed(NamedTuple):
    digest: bytes
    checksum: bytes
    kin: int


class _Index:
    """A snapshot's records by their checksums. Decoding is slow, and most are the same in both files."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.overrides = set(snapshot.entries(codec.OVERRIDE))
        self.records = {
            _Listed(codec.digest_of(entry.address), entry.checksum, _kin(entry))
            for entry in filter(codec.is_record, snapshot.entries(codec.RECORD))
        }

    def summaries(self, kins: set[int]) -> Iterator[Summary]:
        digests = sorted(record.digest for record in self.records if record.kin in kins)
        entries = (entry for digest in digests for entry in self._snapshot.entries(codec.RECORD + digest))
        return map(summarise, codec.assemble_all(entries, self.overrides))


def _kin(record: Entry) -> int:
    """Equal for all records that may be paired: a hash of the key's group, problem and device."""
    try:
        return hash(pack(unpack(record.subject)[1:4]))
    except (Damaged, TypeError, KeyError):  # a later release's key
        return 0


def compare(a: Snapshot, b: Snapshot, threshold: float) -> Changes:
    first, second = _Index(a), _Index(b)
    overridden = {codec.digest_of(entry.address) for entry in first.overrides ^ second.overrides}
    kins = {record.kin for record in first.records ^ second.records}
    kins |= {record.kin for record in second.records if not overridden.isdisjoint((record.digest, codec.EVERYWHERE))}
    found = _pair(first.summaries(kins), second.summaries(kins), threshold)
    found.unchanged += sum(record.kin not in kins for record in second.records)
    return found


def _pair(a: Iterable[Summary], b: Iterable[Summary], threshold: float) -> Changes:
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
