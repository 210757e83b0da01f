"""What the commands do to the cache. Unlike a job's client, this raises Error when the daemon can't be had."""

import contextlib
import functools
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, Error
from autotuned.cache import codec, snapshot
from autotuned.cache.entry import Damaged, Entry, batches, intact, unpack
from autotuned.cache.key import Key
from autotuned.cache.launch import NOT_RUNNING, connect_or_start, try_lock
from autotuned.cache.location import Location, configured_directory, locate, normal_remote, remote_name
from autotuned.cache.patience import within
from autotuned.cache.record import Stored
from autotuned.cache.snapshot import FilePath, Snapshot
from autotuned.cache.statistics import JobStatistics, by_job
from autotuned.cache.troubles import troubles
from autotuned.cache.wire import Connection

_REPLY_S = 30
_STATUS_S = 3
_STOP_S = 15
_LOCATE_S = 10
_SEND_S = 60
_RETRY_PAUSES_S = (0.01, 0.1, 0.5)


class Platform(NamedTuple):
    """The parts of a key that decide on which machines its record applies."""

    device: str
    library: str
    key_version: int


@dataclass
class Imported:
    records: int = 0  # in the files; each is counted in one of the next four
    added: int = 0  # new here, or outranking what was here
    unchanged: int = 0  # here already
    outranked: int = 0  # by a later or wider search here
    removed: int = 0  # by `rm` here, which outranks them
    overrides: int = 0  # pins and bans in force in the files
    platforms: Counter[Platform] = field(default_factory=Counter)  # the files' records
    unreadable: int = 0  # records in no platform: a later release wrote their keys; they are kept all the same


def current_location(*, create: bool) -> Location:
    directory, remote = configured_directory(), normal_remote(settings.get("AUTOTUNED_REMOTE"))
    return within(_LOCATE_S, functools.partial(locate, directory, remote, create=create), f"the directory {directory}")


@contextlib.contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Error(f"the daemon at {location.socket} does not answer; `autotuned-daemon stop` ends it") from None
    except (OSError, Damaged) as error:
        raise Error(f"can't reach the daemon at {location.socket}: {error}; see {location.log}") from None


def status() -> dict[str, Any]:
    """Starts and creates nothing.

    Always has running, pid, socket, store, records, directory, log and remote; pid and records are None without a
    daemon. A running one adds version, max_records, store_bytes, clients, leases, remote_error and warnings.
    """
    location = current_location(create=False)
    paths = {name: str(getattr(location, name)) for name in ("socket", "store", "directory", "log")}
    found: dict[str, Any] = {"running": False, "pid": None, "records": None, **paths}
    found["remote"] = remote_name(location.remote)
    with (
        _explained(location),
        contextlib.suppress(*NOT_RUNNING, ConnectionError),
        contextlib.closing(Connection(location.socket)) as connection,
    ):
        found |= connection.greet(time.monotonic() + _STATUS_S) | {"running": True}
        found["pid"] = connection.peer.pid or found["pid"]
    return found


def stop() -> None:
    """Stop the daemon, if any: by signal where that can be, so that it may be paused or of another version."""
    location = current_location(create=False)
    deadline = time.monotonic() + _STOP_S
    with _explained(location), contextlib.suppress(*NOT_RUNNING, ConnectionError, ProcessLookupError):
        with contextlib.closing(Connection(location.socket)) as connection:
            if connection.peer.pid:
                os.kill(connection.peer.pid, signal.SIGTERM)
                os.kill(connection.peer.pid, signal.SIGCONT)
            else:
                connection.greet(deadline)
                connection.ask(("stop",), deadline)
        while (lock := try_lock(location.store)) is None:
            with contextlib.suppress(*NOT_RUNNING), contextlib.closing(Connection(location.socket)) as successor:
                if successor.peer != connection.peer:
                    return  # a running job has started the next one already
            if time.monotonic() > deadline:
                raise Error(f"the daemon (pid {connection.peer.pid}) has not stopped after {_STOP_S} s")
            time.sleep(0.02)
        os.close(lock)


class Admin:
    """A connection to the daemon, which is started if need be. Use it in a `with` block."""

    def __init__(self) -> None:
        self._location = current_location(create=True)
        self._connection: Connection | None = None
        self._has_written = False
        # Longer than a job waits for a slow remote, or an export on a new node would lack records without a word.
        while (status := self.status())["loading"] or status.get("remote_unread"):
            time.sleep(0.05)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def status(self) -> dict[str, Any]:
        return dict(self._ask("status"))

    def troubles(self) -> list[str]:
        """Why what this reads may be incomplete, or what it writes may not be kept or shared."""
        return troubles(self.status(), self._location.remote)

    def await_remote(self) -> None:
        """Let the daemon send what this has written, since it dies with a container whose command has ended."""
        give_up = time.monotonic() + _SEND_S
        while self._has_written and (status := self.status())["remote_backlog"] and not status["remote_error"]:
            if time.monotonic() > give_up:
                return
            time.sleep(0.05)

    def is_empty(self) -> bool:
        return next(self._scan(b""), None) is None

    def count(self) -> int:
        return int(self.status()["records"])

    def records(self, prefix: bytes = b"", words: Iterable[str] = ()) -> Iterator[Stored]:
        """Those whose digests begin with `prefix` and that mention `words`: by id, and without their artifacts."""
        overrides = [*self._scan(codec.OVERRIDE + prefix), *self._scan(codec.OVERRIDE + codec.EVERYWHERE)]
        return codec.assemble_all(codec.mentioning(self._pages("scan", codec.RECORD + prefix, False), words), overrides)

    def resolve(self, id: str) -> Stored:
        """The one record whose id begins with `id`, else ArgumentError. The Stored has its record."""
        digits = id.strip().lower()
        if not re.fullmatch("[0-9a-f]{1,32}", digits):
            raise ArgumentError(f"{id!r} is not a record's id; `autotuned ls` lists them")
        entries = self._scan(codec.RECORD + bytes.fromhex(digits[: len(digits) // 2 * 2]))
        matching = (entry for entry in entries if codec.digest_of(entry.address).hex().startswith(digits))
        keys = (stored.record.key for stored in codec.assemble_all(matching, ()) if stored.record)
        first, second = next(keys, None), next(keys, None)
        if first and second:
            raise ArgumentError(f"the id {id!r} fits several records, such as {first.id} and {second.id}; give more")
        if not first or not (stored := codec.assemble(first, *self._look_up(first.digest))).record:
            raise ArgumentError(f"no record has the id {id!r}; `autotuned ls` lists them")
        return stored

    def pin(self, key: Key, candidate: str) -> None:
        """The caller sees to it that the record has such a candidate."""
        self._merge([codec.encode_pin(key.digest, candidate, self._look_up(key.digest)[0])])

    def unpin(self, key: Key) -> bool:
        """Whether there was a pin."""
        known, _ = self._look_up(key.digest)
        if pinned := bool(codec.pins_in(known)):
            self._merge([codec.encode_pin(key.digest, None, known)])
        return pinned

    def ban(self, key: Key | None, candidate: str) -> None:
        """None bans it for every key."""
        digest = key.digest if key else codec.EVERYWHERE
        self._merge([codec.encode_ban(digest, candidate, True, self._scan(codec.OVERRIDE + digest))])

    def unban(self, key: Key | None, candidate: str) -> bool:
        """Undo a ban that was made with the same arguments, or end a suspension. Whether there was either."""
        digest = key.digest if key else codec.EVERYWHERE
        known = list(self._scan(codec.OVERRIDE + digest))
        if banned := candidate in codec.bans_in(known):
            self._merge([codec.encode_ban(digest, candidate, False, known)])
        return bool(self._ask("pardon", digest, candidate)) or banned

    def bans_everywhere(self) -> frozenset[str]:
        return codec.bans_in(self._scan(codec.OVERRIDE + codec.EVERYWHERE))

    def remove(self, key: Key | None) -> int:
        """Remove one record, or with None all of them, and say how many. Pins and bans stay."""
        records = filter(codec.is_record, self._scan(codec.RECORD + (key.digest if key else b"")))
        return sum(len(self._merge(batch)) for batch in batches(map(codec.tombstone, records)))

    def seen(self) -> list[tuple[Key, int]]:
        """The problems that jobs met and left untuned, each with its calls, the most called first."""
        found = []
        for packed, calls in self._pages("list_seen"):
            with contextlib.suppress(Damaged):
                found.append((codec.decode_key(packed), calls))
        return sorted(found, key=lambda item: -item[1])

    def statistics(self) -> list[JobStatistics]:
        """The job that reported last comes last."""
        return by_job(self._pages("list_usage"))

    def export(self, path: FilePath) -> int:
        """Write a snapshot of the whole store, and say how many records it has."""
        try:
            return snapshot.write(path, self._scan(b"", artifacts=True))
        except OSError as error:
            raise ArgumentError(f"can't write the snapshot {path}: {error.strerror}") from None

    def import_(self, paths: Iterable[FilePath]) -> Imported:
        """Merge snapshots into the store. If any is unreadable, that is an ArgumentError and none is taken."""
        imported = Imported()
        with contextlib.ExitStack() as stack:
            for source in [stack.enter_context(Snapshot(path)) for path in paths]:
                for batch in batches(source.entries()):
                    imported.overrides += len(codec.pins_in(batch)) + len(codec.bans_in(batch))
                    for entry, outcome in zip(batch, self._merge(batch), strict=True):
                        if codec.is_record(entry):
                            _count(imported, entry, outcome)
        return imported

    def _ask(self, *message: Any) -> Any:
        with _explained(self._location):
            for pause_s in _RETRY_PAUSES_S:
                # The daemon was on its way out, and every request can be repeated.
                with contextlib.suppress(ConnectionError):
                    return self._exchange(message)
                self.close()
                time.sleep(pause_s)  # a dying process's socket takes connections a moment longer
                self._location = current_location(create=True)
            return self._exchange(message)

    def _exchange(self, message: tuple[Any, ...]) -> Any:
        if not self._connection:
            self._connection = connect_or_start(self._location)
            self._connection.greet(time.monotonic() + _REPLY_S / 3)
        return self._connection.ask(message, time.monotonic() + _REPLY_S)

    def _look_up(self, digest: bytes) -> tuple[list[Entry], Sequence[str]]:
        _, (blobs, suspended) = self._ask("lookup", digest)
        return list(intact(blobs)), suspended

    def _pages(self, *request: Any) -> Iterator[Any]:
        after = b""
        while after is not None:
            items, after = self._ask(*request, after)
            yield from items

    def _scan(self, prefix: bytes, artifacts: bool = False) -> Iterator[Entry]:
        return intact(self._pages("scan", prefix, artifacts))

    def _merge(self, entries: list[Entry]) -> Sequence[str]:
        if settings.get("AUTOTUNED_FROZEN"):
            raise ArgumentError("AUTOTUNED_FROZEN is on, so the store can't be changed; unset it for this command")
        trouble, outcomes = self._ask("merge", [entry.blob for entry in entries])
        self._has_written = True
        if trouble:
            raise Error(trouble)
        return tuple(outcomes)


def _count(imported: Imported, record: Entry, outcome: str) -> None:
    imported.records += 1
    setattr(imported, outcome, getattr(imported, outcome) + 1)
    with contextlib.suppress(Damaged):
        match unpack(record.subject):
            case [int(version), _, _, str(device), str(library), *_]:
                imported.platforms[Platform(device, library, version)] += 1
                return
    imported.unreadable += 1
