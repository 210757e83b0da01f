"""A connection to the daemon that mends itself, and that its user waits for only once per outage.

A signal handler can run between any two lines here, and may raise or make requests of its own. A connection whose
request was interrupted is therefore never used again: the next request makes a new one, and the interrupted request
is repeated on that. Every request can be repeated.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from autotuned.base import settings
from autotuned.cache.entry import Damaged
from autotuned.cache.launch import connect_or_start
from autotuned.cache.location import configured_directory, locate, normal_remote
from autotuned.cache.troubles import troubles
from autotuned.cache.wire import Connection, Refused

log = logging.getLogger("autotuned")

PATIENCE_S = 2.0
_GREETING_S = 30.0  # nobody waits for this, and a paused daemon answers the moment that it runs again
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 15.0
_STATUS_INTERVAL_S = 1.0


class Offline(Exception):
    """The daemon can't be had just now."""


def _is_daemons_fault(error: BaseException) -> bool:
    """A TimeoutError with no errno comes from the program's own alarm handler, and must reach the program."""
    return isinstance(error, Damaged | Refused) or (isinstance(error, OSError) and error.errno is not None)


class Link:
    """Hold `lock` to use it. `catch_up` runs, with the lock held, on each new connection before anything else."""

    def __init__(self, catch_up: Callable[[Connection, float], None]) -> None:
        self._make_lock()
        self._catch_up = catch_up
        self._directory = configured_directory()
        self._remote = normal_remote(settings.get("AUTOTUNED_REMOTE"))
        self._connection: Connection | None = None
        self._connector: threading.Thread | None = None
        self._wait_until = 0.0  # callers wait for a connection until then
        self._status_due = 0.0
        self._trouble = ""
        self._warned: set[str] = set()
        self._closed = False

    def ask(self, *message: Any) -> Any:
        return self._exchange(Connection.ask, message)

    def tell(self, *message: Any) -> None:
        self._exchange(Connection.tell, message)

    def warn_once(self, topic: str, text: str) -> None:
        log.log(logging.DEBUG if topic in self._warned else logging.WARNING, "%s", text)
        self._warned.add(topic)

    def heed_status(self) -> None:
        """Pass on the daemon's warnings, asking it now and then: a remote can fail long after the greeting."""
        if self._connection and time.monotonic() >= self._status_due:
            with contextlib.suppress(Offline):
                self._pass_on_warnings(self.ask("status"))

    def wait(self, seconds: float) -> None:
        """Let go of the lock for that long, or until there is news of the connection."""
        try:
            self._news.wait(seconds)
        finally:
            # An interrupt can strike just after the condition has let go of the lock, and then it is not taken back.
            if not self.lock._is_owned():  # type: ignore[attr-defined]
                self.lock.acquire()

    def hurry(self, seconds: float) -> None:
        """Cut the back-off short, and let callers wait this long for the outcome."""
        self._wait_until = time.monotonic() + seconds
        self._news.notify_all()

    def close(self) -> None:
        self._closed = True
        if connection := self._free_connection():
            self._drop(connection)
        self._news.notify_all()

    def reset_in_child(self) -> None:
        """After a fork: the parent's connection stays the parent's, and its threads are gone."""
        self._make_lock()
        if self._connection:
            self._connection.close()
        self._connection = self._connector = None

    def _make_lock(self) -> None:
        # Not `with` on the condition, which is Python code: an interrupt in there would leave the lock held for good.
        self.lock = threading.RLock()
        self._news = threading.Condition(self.lock)

    def _exchange(self, send: Callable[[Connection, tuple[Any, ...], float], Any], message: tuple[Any, ...]) -> Any:
        deadline, has_failed = time.monotonic() + PATIENCE_S, False
        while connection := self._free_connection() or self._await_connection(deadline):
            try:
                connection.is_busy = True
                reply = send(connection, message, deadline)
                if connection is self._connection:
                    connection.is_busy = False
                    return reply
            except BaseException as error:
                if not _is_daemons_fault(error):
                    self._drop(connection)
                    raise
                if connection is self._connection:
                    self._drop(connection)
                    self._note(error)
                    if has_failed or isinstance(error, TimeoutError):
                        self._start_connecting(wait_until=0)
                        break
                    has_failed = True
                    continue
            # A signal handler has joined the daemon anew meanwhile, which voids a lease that was granted here.
            self._drop(connection)
            deadline = time.monotonic() + PATIENCE_S
        if not self._closed:
            self.warn_once("offline", f"autotuned goes on without its shared cache until it is back: {self._trouble}")
        raise Offline

    def _note(self, error: BaseException) -> None:
        self._trouble = "the daemon does not answer" if isinstance(error, TimeoutError) else str(error)

    def _free_connection(self) -> Connection | None:
        """A busy one is left to the request that was interrupted, which closes it when it goes on."""
        if (connection := self._connection) and connection.is_busy:
            connection = self._connection = None
        return connection

    def _drop(self, connection: Connection) -> None:
        if connection is self._connection:
            self._connection = None
        connection.close("bye" if self._closed else "away")

    def _is_connecting(self) -> bool:
        return (connector := self._connector) is not None and connector.is_alive()

    def _await_connection(self, deadline: float) -> Connection | None:
        if not self._is_connecting():
            self._trouble = f"the daemon for {self._directory} does not answer"
            self._start_connecting(deadline)
        while not (connection := self._free_connection()) and self._is_connecting():
            if (left := min(self._wait_until, deadline) - time.monotonic()) <= 0:
                break
            self.wait(left)
        return connection

    def _start_connecting(self, wait_until: float) -> None:
        if self._closed:
            return
        self._wait_until = wait_until
        # On a thread, since even finding the directory can hang.
        connector = threading.Thread(target=self._keep_connecting, name="autotuned-connect", daemon=True)
        try:
            self._connector = connector
            connector.start()
        except RuntimeError:  # the interpreter is exiting
            if wait_until:
                self._connect(wait_until)

    def _keep_connecting(self) -> None:
        pause = _FIRST_RETRY_S
        while not self._closed and not self._connect(time.monotonic() + _GREETING_S):
            with self.lock:
                self.wait(pause)
            pause = min(2 * pause, _LAST_RETRY_S)

    def _connect(self, deadline: float) -> bool:
        connection = None
        try:
            connection = connect_or_start(locate(self._directory, self._remote, create=True))
            status = connection.greet(deadline)
            with self.lock:
                if self._closed or self._connection:  # a signal handler may have started a second connector
                    connection.close()
                    return True
                self._catch_up(connection, time.monotonic() + PATIENCE_S)
                self._connection, self._connector = connection, None
                self._pass_on_warnings(status)
                self._news.notify_all()
            return True
        except Exception as error:
            if connection:
                connection.close("away")
            with self.lock:
                self._note(error)
                if not isinstance(error, ConnectionError):  # that is a daemon on its way out: the next try starts one
                    self._wait_until = 0
                    self._news.notify_all()
            return False

    def _pass_on_warnings(self, status: dict[str, Any]) -> None:
        # A daemon that is still loading has yet to find out whether its remote works.
        self._status_due = time.monotonic() + (0 if status.get("loading") else _STATUS_INTERVAL_S)
        for trouble in troubles(status, self._remote):
            # What follows the colon is the latest error, which may change during one outage.
            self.warn_once(trouble.partition(": ")[0], f"autotuned: {trouble}")
