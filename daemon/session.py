"""One client's connection: frames in, replies out. Whatever it does wrong costs that connection alone."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, cast

from autotuned.cache.entry import Damaged
from autotuned.cache.wire import Refused, frame, peer_of, take_frame

from .leases import Holder
from .usage import Process

if TYPE_CHECKING:
    from .server import Server

log = logging.getLogger("autotuned.daemon")

NO_REPLY = object()
_MAX_CHANGES = 4096
_FRAMES_PER_TURN = 64
_READ_BUFFER = memoryview(bytearray(1 << 18))  # one for all, as each read is copied out at once


class Session(asyncio.BufferedProtocol):
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._received = bytearray()
        self._unread_replies = False
        self._deferred: asyncio.Task[None] | None = None
        self.greeted = False
        self.holder = Holder(os.urandom(16), 0)
        self.process: Process | None = None
        self.trying: dict[bytes, str] = {}
        self.changed: set[bytes] | None = set()  # None once there are too many to list

    def note_changes(self, digests: set[bytes] | None) -> None:
        if digests is None or self.changed is None or len(self.changed) + len(digests) > _MAX_CHANGES:
            self.changed = None
        else:
            self.changed |= digests

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = peer_of(transport.get_extra_info("socket"))
        if peer.uid != os.geteuid():
            log.warning("turned away a client of uid %d", peer.uid)
            self.close()
            return
        self.holder = self.holder._replace(pid=peer.pid)
        self._server.sessions.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.end_session(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._received += _READ_BUFFER[:nbytes]
        self._serve()

    def pause_writing(self) -> None:
        self._unread_replies = True

    def resume_writing(self) -> None:
        self._unread_replies = False
        asyncio.get_running_loop().call_soon(self._serve)

    def _serve(self) -> None:
        try:
            for _ in range(_FRAMES_PER_TURN):
                if self not in self._server.sessions or self._unread_replies or self._deferred:
                    break
                if (message := take_frame(self._received)) is None:
                    self._transport.resume_reading()
                    return
                self._answer(message)
            else:
                asyncio.get_running_loop().call_soon(self._serve)
            self._transport.pause_reading()
        except Exception as error:
            self._give_up(error)

    def _answer(self, message: tuple[Any, ...]) -> None:
        try:
            reply = self._server.handle(self, message)
        except Refused as refusal:
            self._send((False, str(refusal)))
            return
        if type(reply) is not tuple and asyncio.iscoroutine(reply):
            self._deferred = asyncio.create_task(self._answer_later(reply))
        elif reply is not NO_REPLY:
            self._send((True, reply))

    async def _answer_later(self, reply: Coroutine[Any, Any, Any]) -> None:
        try:
            self._send((True, await reply))
        except Exception as error:
            self._give_up(error)
        self._deferred = None
        self._serve()

    def _send(self, reply: tuple[bool, Any]) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(reply))

    def _give_up(self, error: Exception) -> None:
        log.warning("dropped the client with pid %d: %s", self.holder.pid, error, exc_info=type(error) is not Damaged)
        self.trying.clear()
        self._server.end_session(self)
        self.close()
