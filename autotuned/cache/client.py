"""A process's view of the cache. Trouble with the daemon or the disk costs it hits, never an exception."""

import contextlib
import math
import os
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, Error
from autotuned.cache import codec
from autotuned.cache.admin import Admin
from autotuned.cache.entry import Entry, batches, intact, merge
from autotuned.cache.job import job_name, job_rank
from autotuned.cache.key import Key
from autotuned.cache.link import Link, Offline
from autotuned.cache.record import Record, Stored
from autotuned.cache.snapshot import Snapshot
from autotuned.cache.troubles import UNSAVED
from autotuned.cache.usage import MAX_SEEN, StepUsage
from autotuned.cache.wire import Connection

_LAST_TRY_S = 0.8
_LOADING_WAIT_S = 1.8
_MEMORY_BYTES = 16 << 20
_BACKLOG_STEPS = 1000

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


class _Memory:
    """Sealed entries by their key's digest, within a bound: those that were set longest ago go first."""

    def __init__(self) -> None:
        self.blobs: OrderedDict[bytes, Sequence[bytes]] = OrderedDict()
        self._bytes = 0

    def get(self, digest: bytes) -> Sequence[bytes]:
        return self.blobs.get(digest, ())

    def set(self, digest: bytes, blobs: Sequence[bytes]) -> None:
        growth = sum(map(len, blobs)) - sum(map(len, self.blobs.pop(digest, ())))
        self._bytes += growth
        if blobs:
            self.blobs[digest] = blobs
        while self._bytes > _MEMORY_BYTES and self.blobs:
            self._bytes -= sum(map(len, self.blobs.popitem(last=False)[1]))


class Client:
    """For any thread or signal handler. Leases belong to the client: it is granted again those that it holds."""

    def __init__(self) -> None:
        self._frozen: bool = settings.get("AUTOTUNED_FROZEN")
        self._job = job_name()
        self._link = Link(self._catch_up)
        self._snapshot = self._open_snapshot(settings.get("AUTOTUNED_SNAPSHOT"))
        self._remembered = _Memory()  # the daemon's last answers, for when it is away
        self._groups: dict[str, bool] = {}
        self._begin()
        _clients.add(self)

    def _begin(self) -> None:
        """Set up what a forked child doesn't share with its parent."""
        self._token = os.urandom(16)  # pids repeat across containers
        self._started = time.time()
        self._searching: dict[bytes, str | None] = {}  # leased digests, each with the candidate being tried
        self._devices: set[str] = set()
        self._unsaved = _Memory()
        self._seen: dict[bytes, int] = {}
        self._backlog: deque[tuple[Any, ...]] = deque(maxlen=_BACKLOG_STEPS)
        self._reports = 0
        self._wrote_at = -math.inf
        self._answered = False
        self._missed_changes = False
        self._loading_deadline: float | None = None

    def lookup(self, key: Key) -> Stored:
        with self._link.lock:
            stored = codec.assemble(key, *self._look_up(key))
            self._link.heed_status()
            return stored

    def has_group(self, group: str) -> bool:
        """Whether frozen mode's source, the snapshot or else the store, has any record of a group."""
        if group not in self._groups:
            try:
                with contextlib.nullcontext(self._snapshot) if self._snapshot else Admin() as source:
                    self._groups[group] = any(
                        s.record and s.record.key.group == group for s in source.records(words=[group])
                    )
            except Error:
                return True  # a cache that can't be read must not pass for one that is merely old
        return self._groups[group]

    def claim(self, key: Key) -> tuple[bool, Stored]:
        """Try for the search lease. The Stored is as of the answer, so it may show that no search is needed."""
        if self._frozen:
            return False, self.lookup(key)
        with self._link.lock:
            granted, view = self._ask_when_loaded("claim", key) or (True, None)
            if granted:
                self._searching.setdefault(key.digest, None)
            return granted, codec.assemble(key, *self._gather(key, view))

    def release(self, key: Key) -> None:
        with self._link.lock:
            if key.digest in self._searching:
                self._searching.pop(key.digest, None)
                self._ask("release", key.digest)

    def claim_device(self, identity: str) -> bool:
        """Try for the timing lease."""
        with self._link.lock:
            granted = self._frozen or self._ask("claim_device", identity) is not False
            if granted:
                self._devices.add(identity)
            return granted

    def release_device(self, identity: str) -> None:
        with self._link.lock:
            if identity in self._devices:
                self._devices.discard(identity)
                self._ask("release_device", identity)

    def trying(self, key: Key, candidate: str | None) -> None:
        """Renew this client's leases, and name the candidate to blame should the process die now."""
        with self._link.lock:
            if key.digest in self._searching:
                self._searching[key.digest] = candidate
            self._tell("trying", key.digest, candidate)

    def submit(self, record: Record) -> Stored:
        """Merge `record` with its rivals, and end the key's lease."""
        entry = codec.encode_record(record)
        with self._link.lock:
            self._searching.pop(record.key.digest, None)
            return self._write(record.key, entry, ends_lease=True)

    def remove(self, key: Key) -> None:
        with self._link.lock:
            entry = merge(self._look_up(key)[0]).get(codec.RECORD + key.digest)
            if entry and codec.is_record(entry):
                self._write(key, codec.tombstone(entry))

    def ban(self, key: Key, candidate: str) -> None:
        with self._link.lock:
            self._write(key, codec.encode_ban(key.digest, candidate, True, self._look_up(key)[0]))

    def note_seen(self, calls: Mapping[Key, int]) -> None:
        """Add to the calls of problems that were met and left untuned."""
        with self._link.lock:
            for key, count in calls.items():
                if not self._frozen and (len(self._seen) < MAX_SEEN or key.packed in self._seen):
                    self._seen[key.packed] = self._seen.get(key.packed, 0) + int(count)
            seen, self._seen = self._seen, {}
            if seen and not self._tell("seen", seen):
                self._seen |= seen

    def report(self, *steps: StepUsage) -> set[bytes] | None:
        """Hand in steps' counts. Returns the digests of keys that changed since the last report; None for any."""
        with self._link.lock:
            self._link.heed_status()
            numbered = enumerate(() if self._frozen else steps, self._reports + 1)
            rows = [(number, step.step, step.rows()) for number, step in numbered]
            self._reports += len(rows)
            if (reply := self._ask("report", rows)) is None:
                self._backlog.extend(rows)
                return set()
            (changed,), missed_changes, self._missed_changes = reply, self._missed_changes, False
            return None if changed is None or missed_changes else set(changed)

    def close(self) -> None:
        with self._link.lock:
            if self._unsaved.blobs:
                self._link.hurry(_LAST_TRY_S)
                for batch in self._unsaved_batches():
                    self._ask("merge", [entry.blob for entry in batch])
            self._await_remote()
            self._link.heed_status()
            self._link.close()
            if self._snapshot:
                self._snapshot.close()
                self._snapshot = None
        _clients.discard(self)

    def _await_remote(self) -> None:
        """A container's end kills the daemon with no warning, so give it a moment to pass on the last results."""
        while time.monotonic() < self._wrote_at + _LAST_TRY_S and (status := self._ask("status")):
            if not status["remote_backlog"] or status["remote_error"]:
                return
            self._link.wait(0.02)

    def _open_snapshot(self, path: str | None) -> Snapshot | None:
        try:
            return Snapshot(path) if path else None
        except ArgumentError as error:
            if self._frozen:
                raise ArgumentError(f"AUTOTUNED_SNAPSHOT: {error}") from None
            self._link.warn_once("snapshot", f"autotuned goes on without AUTOTUNED_SNAPSHOT: {error}")
            return None

    def _ask(self, verb: str, *arguments: Any) -> Any:
        """The reply, or None where there is no daemon to give one."""
        try:
            if not (self._frozen and (self._snapshot or verb not in ("lookup", "report"))):
                return self._link.ask(verb, *arguments)
        except Offline:
            pass
        finally:
            self._answered = True
        return None

    def _tell(self, *message: Any) -> bool:
        with contextlib.suppress(Offline):
            if not self._frozen:
                self._link.tell(*message)
                return True
        return False

    def _ask_when_loaded(self, verb: str, key: Key) -> Any:
        """A daemon on a new node may still be reading its remote: worth one short wait, and more if a miss raises."""
        began = time.monotonic()
        while True:
            loading, reply = self._ask(verb, key.digest) or (False, None)
            if loading and self._loading_deadline is None:
                self._loading_deadline = began + _LOADING_WAIT_S
            if not loading or (not self._frozen and time.monotonic() > (self._loading_deadline or 0)):
                return reply
            self._link.wait(0.02)

    def _look_up(self, key: Key) -> tuple[list[Entry], Sequence[str]]:
        return self._gather(key, self._ask_when_loaded("lookup", key))

    def _gather(self, key: Key, view: Any) -> tuple[list[Entry], Sequence[str]]:
        """All entries that bear on `key`, and its suspended candidates, given the daemon's view of it or None."""
        digest = key.digest
        blobs, suspended = view or (self._remembered.get(digest), ())
        self._remembered.set(digest, blobs)
        entries = list(intact([*blobs, *self._unsaved.get(digest)]))
        if self._snapshot:
            entries += self._snapshot.entries_of(digest)
        return entries, suspended

    def _write(self, key: Key, entry: Entry, ends_lease: bool = False) -> Stored:
        if self._frozen:
            return self.lookup(key)
        blobs = [winner.blob for winner in merge([*intact(self._unsaved.get(key.digest)), entry]).values()]
        self._unsaved.set(key.digest, blobs)
        trouble, view = self._ask("submit", key.digest, blobs, ends_lease) or (None, None)
        self._wrote_at = time.monotonic()
        if trouble:
            self._link.warn_once(UNSAVED, f"autotuned: {UNSAVED}: {trouble}")
        elif view and self._unsaved.get(key.digest) is blobs:
            self._unsaved.set(key.digest, ())
        return codec.assemble(key, *self._gather(key, view))

    def _unsaved_batches(self) -> Iterator[list[Entry]]:
        return batches(intact([blob for blobs in list(self._unsaved.blobs.values()) for blob in blobs]))

    def _catch_up(self, connection: Connection, deadline: float) -> None:
        """Tell a daemon, which may be a new one, all that happened without it."""
        self._missed_changes = self._answered
        # Results go first: joining ends the leases under which they were found.
        for batch in self._unsaved_batches():
            trouble, _ = connection.ask(("merge", [entry.blob for entry in batch]), deadline)
            for entry in () if trouble else batch:
                digest = codec.digest_of(entry.address)
                self._remembered.set(digest, [*self._remembered.get(digest), entry.blob])
                self._unsaved.set(digest, [blob for blob in self._unsaved.get(digest) if blob != entry.blob])
        process = (self._token, self._job, job_rank(), self._started)
        connection.ask(("join", *process, self._searching, list(self._devices)), deadline)
        if self._seen:
            connection.tell(("seen", self._seen), deadline)
            self._seen = {}
        if self._backlog:
            connection.ask(("report", list(self._backlog)), deadline)
            self._backlog.clear()


def _reset_in_child() -> None:
    for client in _clients:
        client._link.reset_in_child()
        client._begin()
        client._answered = True  # the child inherits choices, and has heard of no change to them


os.register_at_fork(after_in_child=_reset_in_child)
