"""The daemon's life: become the only one, listen, do the chores, and leave cleanly."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Callable

import lmdb

from autotuned.base.errors import Error
from autotuned.cache.launch import NOT_RUNNING, Options, try_lock
from autotuned.cache.location import Location, remote_name
from autotuned.cache.wire import Connection, socket_address

from .database import Database, address_space_limit, identity
from .server import Server
from .session import Session

log = logging.getLogger("autotuned.daemon")

LOG_FORMAT = "%(asctime)s [%(process)d] %(levelname)s %(message)s"
_TICK_S = 0.25
_FLUSH_S = 1.0
_PREDECESSOR_S = 10
_BACKLOG = 1024


class AlreadyRunning(Error):
    """Another daemon has the store."""


def _lock_store(location: Location) -> None:
    """Wait for a daemon that is starting, leaving or mending its socket. The lock is held until the process ends."""
    location.store.mkdir(0o700, exist_ok=True)
    give_up = time.monotonic() + _PREDECESSOR_S
    while try_lock(location.store) is None:
        with contextlib.suppress(*NOT_RUNNING):
            Connection(location.socket).close()
            raise AlreadyRunning(f"a daemon already serves {location.directory}; `autotuned-daemon stop` ends it")
        if time.monotonic() > give_up:
            raise Error(f"a daemon that does not listen holds {location.store}; is it paused?")
        time.sleep(0.02)


class _Listener:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._path = server.location.socket
        self._identity: tuple[int, int] | None = None
        self._listening: asyncio.Server | None = None

    def is_in_place(self) -> bool:
        return self._identity is not None and identity(self._path) == self._identity

    async def open(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)  # safe, as the store's lock is ours
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._path) as address:
            listener.bind(address)
        self._path.chmod(0o600)
        self._identity = identity(self._path)
        # Not create_unix_server, which from Python 3.13 removes the path on closing, whoever's it is by then.
        loop = asyncio.get_running_loop()
        self._listening = await loop.create_server(lambda: Session(self._server), sock=listener, backlog=_BACKLOG)

    def close(self) -> None:
        if self.is_in_place():
            self._path.unlink(missing_ok=True)
        if self._listening:
            self._listening.close()


async def _do_chores(server: Server, listener: _Listener, idle_exit_s: float | None) -> str:
    """Returns why the daemon should stop."""
    flushed = 0.0
    while not server.stopping.is_set():
        if not server.database.is_in_place():
            break
        if not listener.is_in_place():
            log.warning("the socket was removed; listening again")
            with contextlib.suppress(OSError):
                await listener.open()
        if time.monotonic() > flushed + _FLUSH_S:
            server.flush()
            server.note_changes(server.leases.expire())
            flushed = time.monotonic()
        if idle_exit_s is not None and not server.sessions and time.monotonic() > server.last_departure + idle_exit_s:
            return "idle"
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(server.stopping.wait(), _TICK_S)
    return "asked to" if server.database.is_in_place() else "the store was removed"


async def _serve(location: Location, options: Options, on_listening: Callable[[], None]) -> bool:
    server = Server(location, options, Database(location.store))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, server.stopping.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGTERM, signal.SIGINT))
    if options.metrics_port is not None:
        from .metrics import serve_metrics

        serve_metrics(server, options.metrics_host, options.metrics_port)
    server.start_sync()
    listener = _Listener(server)
    await listener.open()
    on_listening()
    log.info("serving %s at %s; remote: %s", location.store, location.socket, remote_name(location.remote) or "none")

    reason = await _do_chores(server, listener, options.idle_exit_s)
    log.info("stopping: %s", reason)
    listener.close()
    for session in list(server.sessions):
        server.end_session(session, keep_leases=True)
        session.close()
    await asyncio.sleep(0)  # reports that were answered a moment ago are still to be counted
    if not server.database.is_in_place():
        return False
    server.flush()
    if server.store.unsaved:
        log.warning("%d entries were never written, and are lost", len(server.store.unsaved))
    if server.sync:
        await server.sync.finish()
    return True


def serve(location: Location, options: Options, on_listening: Callable[[], None] = lambda: None) -> None:
    """Raises Error if it can't start. Otherwise it ends the process, since a thread may hang on a dead remote."""
    logging.raiseExceptions = False  # a full disk
    with contextlib.suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        _lock_store(location)
        clean = asyncio.new_event_loop().run_until_complete(_serve(location, options, on_listening))
    except (OSError, lmdb.Error) as error:
        limit = address_space_limit() if isinstance(error, lmdb.MemoryError) else None
        raise Error(f"can't serve {location.store}: {limit or error}") from None
    logging.shutdown()
    os._exit(0 if clean else 1)
