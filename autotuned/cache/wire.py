"""Frames on the daemon's socket: four bytes of length, then msgpack.

A request is (verb, *arguments). A reply is (True, value) or (False, reason); some verbs have none. The frame, the
hello and the refusal of a hello are the same in every version of the protocol.
"""

import contextlib
import errno
import os
import select
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from autotuned.base.errors import Error
from autotuned.base.version import __version__
from autotuned.cache.entry import Damaged, pack, unpack

PROTOCOL = 1
LENGTH = struct.Struct(">I")
MAX_FRAME_BYTES = 16 << 20
_CREDENTIALS = struct.Struct("iII")
_MAX_SOCKET_PATH = 107
_LEAST_WAIT_S = 0.1  # a process that was itself held up past its deadline still gives the daemon time to answer


class Refused(Error):
    """The daemon understood, and says no."""


class Peer(NamedTuple):
    pid: int  # 0 where it lives in a pid namespace that this process can't see
    uid: int


def frame(message: Any) -> bytes:
    payload = pack(message)
    return LENGTH.pack(len(payload)) + payload


def take_frame(buffer: bytearray) -> tuple[Any, ...] | None:
    """Remove the first message from `buffer`, if all of it is there."""
    if len(buffer) < LENGTH.size:
        return None
    (size,) = LENGTH.unpack_from(buffer)
    if size > MAX_FRAME_BYTES:
        raise Damaged(f"a frame of {size} bytes is over the limit of {MAX_FRAME_BYTES >> 20} MiB")
    end = LENGTH.size + size
    if len(buffer) < end:
        return None
    message = unpack(buffer[LENGTH.size : end])
    del buffer[:end]
    if type(message) is not tuple:
        raise Damaged("a frame holds no array")
    return message


def peer_of(connected: socket.socket) -> Peer:
    pid, uid, _ = _CREDENTIALS.unpack(connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return Peer(pid, uid)


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for `path` that is short enough to bind or connect to."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield str(path)
        return
    directory = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


class Connection:
    """A client's end. Deadlines are on the monotonic clock. After any failure but Refused, it can only be closed."""

    def __init__(self, path: Path) -> None:
        self.is_busy = False  # from the start of a request until all of its reply is read
        self._received = bytearray()
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.setblocking(False)
            with socket_address(path) as address:
                self._socket.connect(address)
            self.peer = peer_of(self._socket)
            if self.peer.uid != os.geteuid():
                raise PermissionError(f"{path} is served by another user (uid {self.peer.uid})")
        except BaseException:
            self.close()
            raise

    def greet(self, deadline: float) -> dict[str, Any]:
        """The daemon's status, unless it speaks another protocol."""
        match self.ask(("hello", PROTOCOL, __version__), deadline):
            case dict(status):
                return status
        raise Damaged("the daemon's greeting is garbled")

    def tell(self, message: tuple[Any, ...], deadline: float) -> None:
        unsent = memoryview(frame(message))
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self._await(select.POLLOUT, deadline)

    def ask(self, message: tuple[Any, ...], deadline: float) -> Any:
        self.tell(message, deadline)
        reply = None
        while reply is None:
            self._await(select.POLLIN, deadline)
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionResetError(errno.ECONNRESET, "the daemon closed the connection")
            self._received += data
            reply = take_frame(self._received)
        match reply:
            case [True, value]:
                return value
            case [False, str(reason)]:
                raise Refused(reason)
        raise Damaged("the daemon's reply is garbled")

    def close(self, farewell: str | None = None) -> None:
        if farewell:
            with contextlib.suppress(OSError):
                self.tell((farewell,), deadline=0)
        self._socket.close()

    def _await(self, event: int, deadline: float) -> None:
        """The socket's own timeout would cost two more system calls a request."""
        poll = select.poll()
        poll.register(self._socket, event)
        # When a signal handler outlasts the timeout, Python reports that nothing has come without looking again.
        if not (poll.poll(1000 * max(deadline - time.monotonic(), _LEAST_WAIT_S)) or poll.poll(0)):
            raise TimeoutError(errno.ETIMEDOUT, "the daemon does not answer")
