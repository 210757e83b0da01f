"""Records, pins and bans: merged as they come, kept to a bound, and queued for the remote."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from autotuned.cache import codec
from autotuned.cache.entry import Entry, batches, intact
from autotuned.cache.troubles import UNSAVED

from .database import Database, Transaction, WriteFailed

log = logging.getLogger("autotuned.daemon")

_UNSAVED_BYTES = 32 << 20
_CHORE_ITEMS = 5000
_USE_BITS = 22


class Merged(NamedTuple):
    trouble: str | None  # why the entries are only in memory
    outcomes: list[str]  # for each: added, unchanged, outranked, removed, or dropped for want of disk and memory


def _outcome(entry: Entry, rival: Entry | None) -> str:
    if not rival or entry.outranks(rival):
        return "added"
    if entry.checksum == rival.checksum:
        return "unchanged"
    return "removed" if codec.is_tombstone(rival) else "outranked"


def _use_slot(address: bytes) -> int:
    return int.from_bytes(address[1:4]) >> (24 - _USE_BITS)


class Store:
    def __init__(self, database: Database, max_records: int, on_change: Callable[[set[bytes]], None]) -> None:
        self.database = database
        self.max_records = max_records
        self.has_remote = False
        self.unsaved: dict[bytes, Entry] = {}  # what a full disk refused, still served to every rank
        self._why_unsaved = ""
        self._on_change = on_change
        # Eviction is first in, first out, with a second chance for what was used: so a look-up writes nothing.
        self._used = bytearray(1 << _USE_BITS)

    def records(self) -> int:
        with self.database.read() as transaction:
            return self.database.count(transaction, "queue") - self.database.count(transaction, "tombstones")

    def warnings(self) -> list[str]:
        return [f"{UNSAVED}: {self._why_unsaved}"] if self.unsaved else []

    def blobs_of(self, digest: bytes) -> tuple[bool, list[bytes]]:
        """Whether the key has a record or tombstone, and all entries that bear on it, unchecked."""
        address, *override_prefixes = prefixes = codec.prefixes(digest)
        with self.database.read() as transaction:
            cursor = transaction.cursor(self.database.tables["entries"])
            blobs = [record] if (record := cursor.get(address)) else []
            for prefix in override_prefixes:
                found = cursor.set_range(prefix)
                while found and cursor.key().startswith(prefix):
                    blobs.append(cursor.value())
                    found = cursor.next()
        if record:
            self._used[_use_slot(address)] = 1
        if self.unsaved:
            blobs += [entry.blob for entry in self.unsaved.values() if entry.address.startswith(prefixes)]
        return bool(record) or address in self.unsaved, blobs

    def entry(self, transaction: Transaction, address: bytes) -> Entry | None:
        found = next(intact([transaction.get(address, db=self.database.tables["entries"])]), None)
        return found if found and found.address == address else None

    def merge(self, entries: Sequence[Entry], from_remote: bool = False) -> Merged:
        try:
            merged = Merged(None, self.database.write(lambda txn: self._merge(txn, entries, from_remote)))
        except WriteFailed as failure:
            if not self.unsaved:
                log.warning("%s: %s", UNSAVED, failure)
            self._why_unsaved = str(failure)
            merged = Merged(str(failure), self._keep_unsaved(entries))
        outcomes = zip(entries, merged.outcomes, strict=True)
        if changed := {codec.digest_of(entry.address) for entry, outcome in outcomes if outcome == "added"}:
            self._on_change(changed)
        return merged

    def tidy(self) -> None:
        """Save what the disk refused before, and come down to a bound that was lowered."""
        for batch in batches(list(self.unsaved.values())):
            if self.merge(batch).trouble:
                return
            for entry in batch:
                del self.unsaved[entry.address]
        self.database.write(self._evict)

    def outbox(self) -> list[Entry]:
        """Some of the entries that the remote has yet to get."""
        with self.database.read() as transaction:
            addresses = (address for address, _ in self.database.items(transaction, "outbox"))
            return next(batches(filter(None, (self.entry(transaction, address) for address in addresses))), [])

    def outbox_size(self) -> int:
        with self.database.read() as transaction:
            return self.database.count(transaction, "outbox")

    def mark_sent(self, entries: Iterable[Entry]) -> None:
        def change(transaction: Transaction) -> None:
            for entry in entries:
                if transaction.get(entry.address, db=self.database.tables["entries"]) == entry.blob:
                    transaction.delete(entry.address, db=self.database.tables["outbox"])

        self.database.write(change)

    def mark_unsent(self, after: bytes) -> bytes | None:
        """Put some more of the store into the outbox. Returns the address to go on after, if any."""

        def change(transaction: Transaction) -> bytes | None:
            items = itertools.islice(self.database.items(transaction, "entries", after=after), _CHORE_ITEMS)
            addresses = [address for address, _ in items]
            for address in addresses:
                transaction.put(address, b"", db=self.database.tables["outbox"])
            return addresses[-1] if addresses else None

        return self.database.write(change)

    def _merge(self, transaction: Transaction, entries: Sequence[Entry], from_remote: bool) -> list[str]:
        tables = self.database.tables
        outcomes = []
        for entry in entries:
            outcomes.append(outcome := _outcome(entry, self.entry(transaction, entry.address)))
            if outcome == "added":
                self._put(transaction, entry)
            if from_remote and outcome in ("added", "unchanged"):
                transaction.delete(entry.address, db=tables["outbox"])
            elif self.has_remote and outcome == "added":
                transaction.put(entry.address, b"", db=tables["outbox"])
        self._evict(transaction)
        return outcomes

    def _put(self, transaction: Transaction, entry: Entry) -> None:
        tables = self.database.tables
        is_new = transaction.replace(entry.address, entry.blob, db=tables["entries"]) is None
        if not entry.address.startswith(codec.RECORD):
            return
        if is_new:
            self._enqueue(transaction, entry.address)
        if codec.is_tombstone(entry):
            transaction.put(entry.address, b"", db=tables["tombstones"])
        else:
            transaction.delete(entry.address, db=tables["tombstones"])
            transaction.delete(entry.address, db=tables["seen"])

    def _enqueue(self, transaction: Transaction, address: bytes) -> None:
        queue = transaction.cursor(self.database.tables["queue"])
        position = int.from_bytes(queue.key()) + 1 if queue.last() else 0
        queue.put(position.to_bytes(8), address, append=True)

    def _evict(self, transaction: Transaction) -> None:
        tables = self.database.tables
        excess = min(self.database.count(transaction, "queue") - self.max_records, _CHORE_ITEMS)
        chances = min(self.max_records - excess, _CHORE_ITEMS)  # more would bring the turn to the newcomers
        while excess > 0:
            position, address = next(self.database.items(transaction, "queue"))
            transaction.delete(position, db=tables["queue"])
            if chances > 0 and self._used[_use_slot(address)]:
                self._used[_use_slot(address)] = 0
                self._enqueue(transaction, address)
                chances -= 1
                continue
            for table in ("entries", "tombstones", "outbox"):
                transaction.delete(address, db=tables[table])
            excess -= 1

    def _keep_unsaved(self, entries: Sequence[Entry]) -> list[str]:
        room = _UNSAVED_BYTES - sum(len(entry.blob) for entry in self.unsaved.values())
        outcomes = []
        with self.database.read() as transaction:
            for entry in entries:
                rival = self.unsaved.get(entry.address) or self.entry(transaction, entry.address)
                outcomes.append(_outcome(entry, rival))
                if outcomes[-1] == "added":
                    room -= len(entry.blob)
                    if room >= 0:
                        self.unsaved[entry.address] = entry
                    else:
                        outcomes[-1] = "dropped"
        return outcomes
