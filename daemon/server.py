"""What each request does."""

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from autotuned.base.version import __version__
from autotuned.cache import codec
from autotuned.cache.entry import Damaged, parse
from autotuned.cache.key import DIGEST_BYTES
from autotuned.cache.launch import DEFAULT_MAX_RECORDS, Options
from autotuned.cache.location import Location, remote_name
from autotuned.cache.wire import PROTOCOL, Refused

from .database import DAMAGE, Database, WriteFailed
from .leases import Holder, Leases, Name
from .recovery import Recovery
from .seen import Seen
from .session import NO_REPLY, Session
from .store import Merged, Store
from .usage import Process, UsageLog

if TYPE_CHECKING:
    from .sync import Sync

log = logging.getLogger("autotuned.daemon")


def _bound(database: Database, asked: int | None) -> int:
    """A daemon that a job starts is given no bound, and must not trim a store that was allowed to be larger."""
    if asked is None:
        with database.read() as transaction:
            held = database.count(transaction, "queue")
        last_asked = database.meta("max_records")
        return max(DEFAULT_MAX_RECORDS, last_asked if type(last_asked) is int else held)
    with contextlib.suppress(WriteFailed):
        database.set_meta("max_records", asked)
    return asked


class Server:
    def __init__(self, location: Location, options: Options, database: Database) -> None:
        self.location = location
        self.database = database
        self.store = Store(database, _bound(database, options.max_records), self.note_changes)
        self.recovery = Recovery(self.store, location)
        self.leases = Leases(location.live / "leases", options.lease_s)
        self.usage = UsageLog(database)
        self.sync: Sync | None = None
        self.sessions: set[Session] = set()
        self.counters: Counter[str] = Counter()
        self.metrics_port: int | None = None
        self.last_departure = time.monotonic()
        self.stopping = asyncio.Event()
        self._seen = Seen(self.store)

    def handle(self, session: Session, message: tuple[Any, ...]) -> Any:
        """The reply, NO_REPLY, or a coroutine that gives the reply."""
        if not session.greeted:
            return self._greet(session, message)
        return self._despite_damage(self._dispatch, session, message)

    def note_changes(self, digests: set[bytes]) -> None:
        for session in self.sessions:
            session.note_changes(None if codec.EVERYWHERE in digests else digests)

    def end_session(self, session: Session, keep_leases: bool = False) -> None:
        if session not in self.sessions:
            return
        self.sessions.remove(session)
        self.last_departure = time.monotonic()
        if keep_leases:
            self.leases.disconnect(session.holder)
            return
        for digest, candidate in session.trying.items():
            if self.leases.blame(digest, candidate):
                log.warning("suspended %r for %s: two processes died trying it", candidate, digest.hex()[:12])
                self.counters["suspensions"] += 1
                self.note_changes({digest})
        for name in self.leases.of(session.holder):
            self._release(session, name)

    def flush(self) -> None:
        """Write what was held back. On a full disk it stays in memory."""
        for chore in (self.store.tidy, self._seen.flush, self.usage.flush):
            try:
                chore()
            except WriteFailed:
                self.counters["write_failures"] += 1
            except DAMAGE:
                self._start_over()

    def status(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "pid": os.getpid(),
            "records": self.store.records(),
            "max_records": self.store.max_records,
            "store_bytes": self.database.size(),
            "clients": sum(session.process is not None for session in self.sessions),
            "leases": len(self.leases.held()),
            "loading": self._is_loading(),
            "remote": remote_name(self.location.remote),
            "remote_error": self.sync.error if self.sync else None,
            "remote_unread": bool(self.sync and not (self.sync.has_pulled or self.sync.error)),
            "remote_backlog": self.store.outbox_size() if self.sync else 0,
            "metrics_port": self.metrics_port,
            "warnings": [text for part in (self.recovery, self.store, self.sync) if part for text in part.warnings()],
        }

    def start_sync(self) -> None:
        if not self.location.remote:
            with contextlib.suppress(WriteFailed):
                self.database.set_meta("remote", None)  # so that the next remote gets what is stored meanwhile
            return
        from .sync import Sync

        self.sync = Sync(self.store, self.leases, self.location.remote, on_damage=self._start_over)

    def _start_over(self) -> None:
        self.recovery.start_over()
        if self.sync:
            self.sync.abandon()
            self.start_sync()

    def _despite_damage(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except DAMAGE:
            self._start_over()
            return action(*arguments)

    def _greet(self, session: Session, message: tuple[Any, ...]) -> dict[str, Any]:
        match message:
            case ["hello", int(protocol), str(version), *_]:
                if protocol != PROTOCOL:
                    raise Refused(
                        f"the daemon is version {__version__} (protocol {PROTOCOL}) and this client {version[:40]} "
                        f"(protocol {protocol}); run `autotuned-daemon stop`, or give each its own AUTOTUNED_DIR"
                    )
                session.greeted = True
                reply: dict[str, Any] = self.handle(session, ("status",))
                return reply
        raise Damaged("the first frame is no hello")

    def _dispatch(self, session: Session, message: tuple[Any, ...]) -> Any:
        match message:
            case ["lookup", bytes(digest)] if len(digest) == DIGEST_BYTES:
                found, blobs = self.store.blobs_of(digest)
                loading = not found and self._is_loading()
                self.counters["hits" if found else "misses"] += not loading
                return loading, (blobs, self.leases.suspended(digest))
            case ["report", tuple(reports)]:
                return self._report(session, reports)
            case ["trying", bytes(digest), str() | None as candidate] if len(digest) == DIGEST_BYTES:
                self._note_trying(session, digest, candidate)
                return NO_REPLY
            case ["claim", bytes(digest)] if len(digest) == DIGEST_BYTES:
                return self._claim(session, digest)
            case ["claim_device", str(device)]:
                return self.leases.claim(device, session.holder)
            case ["release", bytes(name)] | ["release_device", str(name)]:
                return self._release(session, name)
            case ["submit", bytes(digest), tuple(blobs), bool(ends_lease)] if len(digest) == DIGEST_BYTES:
                trouble, _ = self._merge(blobs)
                if ends_lease:
                    self._release(session, digest)
                return trouble, self._view(digest)
            case ["seen", dict(calls)] if all(type(key) is bytes and type(n) is int for key, n in calls.items()):
                self._seen.add(calls)
                return NO_REPLY
            case ["join", bytes(token), str(job), int(rank), float(started), dict(searching), tuple(devices)] if (
                len(token) == 16 and 0 <= started < 2**40
            ):
                return self._join(session, Process(token, job, rank, started), searching, devices)
            case ["bye" | "away" as farewell]:
                session.trying.clear()
                self.end_session(session, keep_leases=farewell == "away")
                session.close()
                return NO_REPLY
        return self._dispatch_command(message)

    def _dispatch_command(self, message: tuple[Any, ...]) -> Any:
        match message:
            case ["merge", tuple(blobs)]:
                return tuple(self._merge(blobs))
            case ["scan", bytes(prefix), bool(artifacts), bytes(after)] if len(prefix + after) < 512:
                page, last = self.database.page("entries", after, prefix)
                return page if artifacts else list(codec.without_artifacts(page)), last
            case ["list_seen" | "list_usage" as verb, bytes(after)] if len(after) < 512:
                self.flush()
                return self._seen.page(after) if verb == "list_seen" else self.usage.page(after)
            case ["pardon", bytes(digest), str(candidate)]:
                if pardoned := self.leases.pardon(digest, candidate):
                    self.note_changes({digest})
                return pardoned
            case ["status"]:
                return self.status()
            case ["flush"]:
                return self.flush()
            case ["stop"]:
                return self.stopping.set()
        raise Damaged("a request has an unknown verb or the wrong arguments")

    def _is_loading(self) -> bool:
        return self.recovery.is_loading or bool(self.sync and self.sync.is_loading())

    def _view(self, digest: bytes) -> tuple[list[bytes], list[str]]:
        return self.store.blobs_of(digest)[1], self.leases.suspended(digest)

    def _merge(self, blobs: Iterable[Any]) -> Merged:
        if not all(type(blob) is bytes for blob in blobs):
            raise Damaged("an entry is not bytes")
        merged = self.store.merge([parse(blob) for blob in blobs])
        if not self.database.is_in_place():
            self.stopping.set()
            raise Damaged("the store was removed, so its entries must go to the next daemon")
        self.counters["write_failures"] += bool(merged.trouble)
        self.counters["merged"] += merged.outcomes.count("added")
        if self.sync:
            self.sync.push_soon()
        return merged

    def _claim(self, session: Session, digest: bytes) -> Any:
        if self._is_loading():  # the record may be among those still to arrive
            return True, (False, self._view(digest))
        granted = self.leases.claim(digest, session.holder)
        if granted and self.sync and self.sync.shares_leases():
            return self._claim_in_cluster(session, digest, self.sync)
        return self._verdict(digest, granted)

    async def _claim_in_cluster(self, session: Session, digest: bytes, sync: "Sync") -> Any:
        if not (granted := await sync.claim(digest)):
            self.leases.release(digest, session.holder)
        return self._verdict(digest, granted)

    def _verdict(self, digest: bytes, granted: bool) -> Any:
        self.counters["granted" if granted else "denied"] += 1
        return False, (granted, self._view(digest))

    def _release(self, session: Session, name: Name) -> None:
        held = self.leases.release(name, session.holder)
        if isinstance(name, bytes):
            session.trying.pop(name, None)
            if held and self.sync:
                self.sync.release(name)

    def _note_trying(self, session: Session, digest: bytes, candidate: str | None) -> None:
        self.leases.renew(session.holder)
        if candidate is None:
            session.trying.pop(digest, None)
        else:
            session.trying[digest] = candidate

    def _join(self, session: Session, process: Process, searching: dict[Any, Any], devices: tuple[Any, ...]) -> None:
        """A job's client says who it is, and which leases it believes that it holds."""
        if not all(type(device) is str for device in devices) or not all(
            type(digest) is bytes and len(digest) == DIGEST_BYTES and isinstance(candidate, str | None)
            for digest, candidate in searching.items()
        ):
            raise Damaged("a lease has the wrong name")
        for earlier in [other for other in self.sessions if other.holder.token == process.token and other != session]:
            self.end_session(earlier, keep_leases=True)
            earlier.close()
        session.process = process
        session.holder = Holder(process.token, session.holder.pid)
        for name in set(self.leases.of(session.holder)).difference(searching, devices):
            self._release(session, name)
        for name in (*searching, *devices):
            self.leases.claim(name, session.holder)
        session.trying = {digest: candidate for digest, candidate in searching.items() if candidate}
        if self.sync:
            self.sync.pull_soon()

    def _report(self, session: Session, reports: tuple[Any, ...]) -> tuple[list[bytes] | None]:
        """A training step waits for the reply, so the counts are added after it, and before the next request."""
        soon = asyncio.get_running_loop().call_soon
        for report in reports:
            match report:
                case [int(number), int() | None as step, dict(rows)] if session.process:
                    soon(self._despite_damage, self.usage.add, session.process, number, step, rows)
                case _:
                    raise Damaged("a report has the wrong fields")
        changed, session.changed = session.changed, set()
        return (None if changed is None else list(changed),)
