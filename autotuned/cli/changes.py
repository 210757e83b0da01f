"""Pairs up the records of two snapshots, and tells which pairs differ."""

import functools
import re
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from autotuned.cache import codec
from autotuned.cache.entry import Entry, checksum, pack, unpack
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.spread import spread
from autotuned.cli.summary import Summary, record_of, summarise

KINDS = CHANGED, ONLY_IN_A, ONLY_IN_B = "changed", "only_in_a", "only_in_b"
UNCHANGED = "unchanged"
_PAIRS_A_TASK = 500

_Pair = tuple[bytes | None, bytes | None]  # digests in A and in B


class Difference(NamedTuple):
    a: Summary | None
    b: Summary | None

    @property
    def speed(self) -> float:
        """Of b, as a multiple of a's."""
        return self.a.time_us / self.b.time_us if self.a and self.b and self.a.time_us and self.b.time_us else 1.0

    def kind(self, threshold: float) -> str:
        if not (self.a and self.b):
            return ONLY_IN_A if self.a else ONLY_IN_B
        differs = self.a.winner != self.b.winner or max(self.speed, 1 / self.speed) > 1 + threshold
        return CHANGED if differs else UNCHANGED


class _Side:
    """A snapshot's records by their checksums. Decoding is slow, and most are the same in both files."""

    def __init__(self, path: str, known: Container[bytes] = ()) -> None:
        """Records whose digests are `known` have their partners already, and need no subject."""
        self.checksums: dict[bytes, bytes] = {}  # by digest
        self.subjects: dict[bytes, bytes] = {}  # by digest: a hash that is equal for all records that may be paired
        self.libraries: dict[bytes, str] = {}
        self._known = known
        self.snapshot = Snapshot(path, self._note)
        self.overrides = set(self.snapshot.entries(codec.OVERRIDE))

    def summaries(self, digests: Sequence[bytes | None]) -> list[Summary | None]:
        records = (entry for digest in digests if digest for entry in self.snapshot.entries(codec.RECORD + digest))
        found = {record_of(each).key.digest: summarise(each) for each in codec.assemble_all(records, self.overrides)}
        return [found.get(digest or b"") for digest in digests]

    def _note(self, entry: Entry) -> None:
        if not codec.is_record(entry):
            return
        self.checksums[digest := codec.digest_of(entry.address)] = entry.checksum
        if digest not in self._known:
            try:
                _, group, problem, device, library, deterministic, _ = unpack(entry.subject)
                self.libraries[digest] = sys.intern(library)
            except (TypeError, ValueError):  # a later release's key
                return
            self.subjects[digest] = checksum(pack((group, problem, device, deterministic)))


class Changes:
    """What `describe` says of each difference. SQLite keeps and sorts that, in a temporary file once there is much."""

    def __init__(self, a: str, b: str, threshold: float, describe: Callable[[Difference], str]) -> None:
        def examine(pairs: Sequence[_Pair]) -> Iterator[tuple[str, float, str]]:
            olds, news = zip(*pairs, strict=True)
            for difference in map(Difference, first.summaries(olds), second.summaries(news)):
                if any(difference):
                    kind = difference.kind(threshold)
                    yield kind, difference.speed, "" if kind == UNCHANGED else describe(difference)

        with (first := _Side(a)).snapshot, (second := _Side(b, first.checksums)).snapshot:
            pairs = list(_doubtful_pairs(first, second))
            self._found = sqlite3.connect("")
            self._found.execute("CREATE TABLE found (kind, speed, text)")
            tasks = [pairs[start : start + _PAIRS_A_TASK] for start in range(0, len(pairs), _PAIRS_A_TASK)]
            self._found.executemany("INSERT INTO found VALUES (?, ?, ?)", spread(examine, tasks))
        self.counts = Counter(dict(self._found.execute("SELECT kind, count(*) FROM found GROUP BY kind")))
        self.counts[UNCHANGED] += len(second.checksums) - sum(new is not None for _, new in pairs)

    def of_kind(self, kind: str) -> Iterator[str]:
        """The worst loss of speed first."""
        query = "SELECT text FROM found WHERE kind = ? ORDER BY speed, rowid"
        return (text for (text,) in self._found.execute(query, [kind]))

    def close(self) -> None:
        self._found.close()


def _doubtful_pairs(a: _Side, b: _Side) -> Iterator[_Pair]:
    """Each record of `b` meets the one with its key in `a`, else the newest library's for its problem and device."""
    overridden = {codec.digest_of(entry.address) for entry in a.overrides ^ b.overrides}
    counterparts = _counterparts(a, b)
    for digest, contents in b.checksums.items():
        if digest not in a.checksums:
            yield counterparts.get(digest), digest
        elif contents != a.checksums[digest] or digest in overridden or codec.EVERYWHERE in overridden:
            yield digest, digest
    paired = set(counterparts.values())
    yield from ((digest, None) for digest in a.checksums if digest not in b.checksums and digest not in paired)


def _counterparts(a: _Side, b: _Side) -> dict[bytes, bytes]:
    wanted = set(b.subjects.values())
    rivals = [digest for digest, subject in a.subjects.items() if subject in wanted]
    rivals.sort(key=lambda digest: _version(a.libraries[digest]))
    newest = {a.subjects[digest]: digest for digest in rivals}
    return {digest: newest[subject] for digest, subject in b.subjects.items() if subject in newest}


@functools.lru_cache
def _version(library: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", library)))
