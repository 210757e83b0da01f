"""A connection to the daemon that mends itself, and that its user waits for only once per outage."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.cache.entry import Damaged
from autotuned.cache.launch import connect_or_start
from autotuned.cache.location import configured_directory, locate, normal_remote, remote_name
from autotuned.cache.wire import Connection

log = logging.getLogger("autotuned")

PATIENCE_S = 2.0
_GREETING_S = 30.0  # nobody waits for this, and a paused daemon answers the moment that it runs again
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 15.0
_TROUBLE = (OSError, Damaged, Error)


class Offline(Exception):
    """The daemon can't be had just now."""


class Link:
    """Hold `lock` to use it. `catch_up` runs, with the lock held, on each new connection before anything else."""

    def __init__(self, catch_up: Callable[[Connection, float], None]) -> None:
        self.lock = threading.Condition()
        self._catch_up = catch_up
        self._directory = configured_directory()
        self._remote = normal_remote(settings.get("AUTOTUNED_REMOTE"))
        self._connection: Connection | None = None
        self._connecting = False
        self._wait_until = 0.0  # callers wait for a connection until then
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

    def hurry(self, seconds: float) -> None:
        """Cut the back-off short, and let callers wait this long for the outcome."""
        self._wait_until = time.monotonic() + seconds
        self.lock.notify_all()

    def close(self) -> None:
        self._closed = True
        self._drop("bye")
        self.lock.notify_all()

    def reset_in_child(self) -> None:
        """After a fork: the parent's connection stays the parent's, and its threads are gone."""
        self.lock = threading.Condition()
        self._drop(None)
        self._connecting = False

    def _exchange(self, send: Callable[[Connection, tuple[Any, ...], float], Any], message: tuple[Any, ...]) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        for last_try in (False, True):
            if not (connection := self._connection or self._await_connection(deadline)):
                break
            try:
                return send(connection, message, deadline)
            except _TROUBLE as error:
                self._note(error)
                self._drop("away")
                if last_try or isinstance(error, TimeoutError):
                    self._start_connecting(wait_until=0)
                    break
            except BaseException:  # an interrupt: the reply that is still to come would answer the next request
                self._drop("away")
                raise
        if not self._closed:
            self.warn_once("offline", f"autotuned goes on without its shared cache until it is back: {self._trouble}")
        raise Offline

    def _note(self, error: Exception) -> None:
        self._trouble = "the daemon does not answer" if isinstance(error, TimeoutError) else str(error)

    def _drop(self, farewell: str | None) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close(farewell)

    def _await_connection(self, deadline: float) -> Connection | None:
        if not self._connecting:
            self._trouble = f"the daemon for {self._directory} does not answer"
            self._start_connecting(deadline)
        while self._connecting and (left := min(self._wait_until, deadline) - time.monotonic()) > 0:
            self.lock.wait(left)
        return self._connection

    def _start_connecting(self, wait_until: float) -> None:
        if self._closed:
            return
        self._connecting = True
        self._wait_until = wait_until
        try:
            # On a thread, since even finding the directory can hang.
            threading.Thread(target=self._keep_connecting, name="autotuned-connect", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting
            if wait_until:
                self._connect(wait_until)
            self._connecting = False

    def _keep_connecting(self) -> None:
        pause = _FIRST_RETRY_S
        while not self._closed and not self._connect(time.monotonic() + _GREETING_S):
            with self.lock:
                self.lock.wait(pause)
            pause = min(2 * pause, _LAST_RETRY_S)

    def _connect(self, deadline: float) -> bool:
        connection = None
        try:
            connection = connect_or_start(locate(self._directory, self._remote, create=True))
            status = connection.greet(deadline)
            with self.lock:
                if self._closed:
                    raise Error("the client is closed")
                self._catch_up(connection, time.monotonic() + PATIENCE_S)
                self._connection, self._connecting = connection, False
                self._pass_on_warnings(status)
                self.lock.notify_all()
            return True
        except Exception as error:
            if connection:
                connection.close("away")
            with self.lock:
                self._note(error)
                if not isinstance(error, ConnectionError):  # that is a daemon on its way out: the next try starts one
                    self._wait_until = 0
                    self.lock.notify_all()
            return False

    def _pass_on_warnings(self, status: dict[str, Any]) -> None:
        for warning in status.get("warnings", ()):
            self.warn_once(warning, f"autotuned: {warning}")
        if self._remote and status.get("remote") != remote_name(self._remote):
            self.warn_once(
                "remote",
                f"AUTOTUNED_REMOTE is {remote_name(self._remote)}, but the running daemon's remote is "
                f"{status.get('remote') or 'none'}; run `autotuned-daemon stop`, and the next one will take yours",
            )
