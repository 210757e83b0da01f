"""Problems that jobs met and left untuned."""

import heapq
from collections import Counter
from collections.abc import Mapping

from autotuned.cache import codec
from autotuned.cache.entry import checksum
from autotuned.cache.usage import MAX_SEEN

from .database import Transaction
from .store import Store

_MAX_KEY_BYTES = 4096
_MOST_CALLS = 2**63 - 1


def _split(row: bytes) -> tuple[bytes, int]:
    return row[8:], int.from_bytes(row[:8])


class Seen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = store.database
        self._fresh: Counter[bytes] = Counter()

    def add(self, calls: Mapping[bytes, int]) -> None:
        for packed, count in calls.items():
            if len(packed) <= _MAX_KEY_BYTES and (len(self._fresh) < 2 * MAX_SEEN or packed in self._fresh):
                self._fresh[packed] += max(count, 0)

    def flush(self) -> None:
        if self._fresh:
            self._database.write(self._write)
            self._fresh.clear()

    def page(self, after: bytes) -> tuple[list[tuple[bytes, int]], bytes | None]:
        rows, last = self._database.page("seen", after)
        return list(map(_split, rows)), last

    def _write(self, transaction: Transaction) -> None:
        table = self._database.tables["seen"]
        for packed, count in self._fresh.items():
            address = codec.RECORD + checksum(packed)
            if not (entry := self._store.entry(transaction, address)) or codec.is_tombstone(entry):
                calls = min(count + _split(transaction.get(address, b"", db=table))[1], _MOST_CALLS)
                transaction.put(address, calls.to_bytes(8) + packed, db=table)
        if (count := self._database.count(transaction, "seen")) > MAX_SEEN:
            # Down to nine tenths, so that newcomers have time to gather calls.
            rows = self._database.items(transaction, "seen")
            for address, _ in heapq.nsmallest(count - MAX_SEEN * 9 // 10, rows, key=lambda item: item[1]):
                transaction.delete(address, db=table)
