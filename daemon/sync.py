"""Keeping the store and the remote alike, on threads of their own, so that a slow remote keeps no client waiting."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from autotuned.base.errors import Error
from autotuned.cache import codec
from autotuned.cache.entry import intact
from autotuned.cache.location import remote_name

from .database import DAMAGE, WriteFailed
from .leases import Leases
from .remote import HUNG_S, Remote, SharesLeases, open_remote, without_passwords
from .store import Store

log = logging.getLogger("autotuned.daemon")

T = TypeVar("T")

_POLL_S = 1.0
_LEAST_GAP_S = 0.2
_CLAIM_S = 1.0
_PROMPT_S = 0.1  # a job waits a round trip for each lease, so a slower remote is asked for none
_STALLED_S = 1.0  # a first pull that has brought nothing for so long is waited for no more
_FINISH_S = 4.0
_HUNG_PUSH_S = 60.0  # one push may merge a whole directory
_LONGEST_REFILL_PAUSE_S = 600.0
_LOSSES_TO_WARN = 4


class _Chore:
    """Something done over and over, with a thread for the calls that block."""

    def __init__(self, on_hang: "Callable[[_Chore, Exception], None]", hung_s: float = HUNG_S) -> None:
        self._on_hang, self._hung_s = on_hang, hung_s
        self.due = asyncio.Event()
        self.error: str | None = None
        self._thread = ThreadPoolExecutor(1)

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        call = loop.run_in_executor(self._thread, function, *arguments)

        def check() -> None:
            # A call on a dead mount neither returns nor fails, and nothing can end it.
            if not call.done():
                self._on_hang(self, Error(f"it has not answered for {self._hung_s:.0f} s"))

        alarm = loop.call_later(self._hung_s, check)
        call.add_done_callback(lambda _: alarm.cancel())
        return call

    async def rest(self) -> None:
        await asyncio.sleep(_LEAST_GAP_S)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.due.wait(), _POLL_S - _LEAST_GAP_S)
        self.due.clear()


class Sync:
    def __init__(self, store: Store, leases: Leases, remote: str, on_damage: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_damage = on_damage
        self._store = store
        self._leases = leases
        self._address = remote
        self._name = remote_name(remote)
        self._remote: Remote | None = None
        self.has_pulled = False
        self._unusable: str | None = None
        self._pulling, self._leasing = _Chore(self._note), _Chore(self._note)
        self._pushing = _Chore(self._note, _HUNG_PUSH_S)
        self._claiming = _Chore(self._note)  # apart, so that a job doesn't wait behind releases
        self._loading_until: float | None = time.monotonic() + 2 * _STALLED_S
        self._round_trips_s = deque([0.0] * 3, maxlen=3)  # the latest; one slow one may be this node's own doing
        self._releases: dict[asyncio.Task[bool], bytes] = {}
        known = store.database.meta("remote")
        is_known = bool(known) and known[0] == self._name
        self._progress = known[1] if is_known else None
        self._resend_after: bytes | None = None if is_known else b""  # from where the store is still to be queued
        self._resend_at = -math.inf
        self._losses = 0  # of the remote's data, one soon after another
        store.has_remote = True
        self._task = asyncio.create_task(self._run())

    @property
    def error(self) -> str | None:
        return self._unusable or self._pulling.error or self._pushing.error or self._leasing.error

    def warnings(self) -> list[str]:
        if self.error:
            return [f"the remote {self._name} is out of use: {self.error}"]
        if isinstance(self._remote, SharesLeases) and not self.shares_leases():
            return [f"the remote {self._name} is too slow for leases, so several nodes may search one problem"]
        if self._losses >= _LOSSES_TO_WARN and self._has_lost_data_lately():
            return [f"the remote {self._name} keeps losing its records; is it too small for them?"]
        return self._remote.warnings() if self._remote else []

    def is_loading(self) -> bool:
        return self._loading_until is not None and time.monotonic() < self._loading_until

    def pull_soon(self) -> None:
        self._pulling.due.set()

    def push_soon(self) -> None:
        self._pushing.due.set()

    def shares_leases(self) -> bool:
        return isinstance(self._remote, SharesLeases) and min(self._round_trips_s) < _PROMPT_S

    async def claim(self, digest: bytes) -> bool:
        """Ask the cluster, and bring the key up to date. A remote that fails or is slow denies nothing."""
        assert isinstance(self._remote, SharesLeases)
        try:
            async with asyncio.timeout(_CLAIM_S):
                if releases := [task for task, released in self._releases.items() if released == digest]:
                    await asyncio.wait(releases)  # or they would end the new lease
                granted, entries = await self._claiming.run(self._timed, self._remote.claim, digest)
        except Exception as error:
            self._round_trips_s.extend([math.inf] * 3)  # until a renewal shows otherwise
            self._note(self._leasing, error)
            return True
        if entries:
            self._store.merge(entries, from_remote=True)
        return granted

    def release(self, digest: bytes) -> None:
        if isinstance(self._remote, SharesLeases) and self.shares_leases():
            entries = [e for e in intact(self._store.blobs_of(digest)[1]) if codec.digest_of(e.address) == digest]
            released = self._leasing.run(self._remote.release, digest, entries)
            task = asyncio.create_task(self._attempt(self._leasing, released))
            self._releases[task] = digest
            task.add_done_callback(self._releases.pop)

    def abandon(self) -> None:
        self._task.cancel()

    async def finish(self) -> None:
        """One last push, since a scheduler ends the daemon with the job."""

        async def last_push() -> None:
            self._remote = self._remote or open_remote(self._address, self._progress)
            self._resend_at = -math.inf
            await self._push(self._remote)
            self._save_progress(self._remote)
            await asyncio.gather(*self._releases)

        self.abandon()
        if not await self._attempt(self._pushing, asyncio.wait_for(last_push(), _FINISH_S)):
            log.warning("%d entries stay here until a daemon can send them", self._store.outbox_size())

    async def _run(self) -> None:
        try:
            self._remote = remote = await self._pulling.run(open_remote, self._address, self._progress)
        except Error as error:
            self._unusable, self._loading_until = str(error), None
            log.warning("%s", *self.warnings())
            return
        self._loading_until = time.monotonic() + _STALLED_S
        chores = [self._repeat(self._pulling, self._pull, remote), self._repeat(self._pushing, self._push, remote)]
        if isinstance(remote, SharesLeases):
            chores.append(self._repeat(self._leasing, self._renew, remote))
        await asyncio.gather(*chores)

    async def _repeat(self, chore: _Chore, work: Callable[[T], Awaitable[None]], remote: T) -> None:
        while True:
            await self._attempt(chore, work(remote))
            await chore.rest()

    async def _attempt(self, chore: _Chore, work: Awaitable[None]) -> bool:
        try:
            await work
        except DAMAGE:
            self._on_damage()
            return False
        except Exception as error:
            self._note(chore, error)
            return False
        had_error, chore.error = chore.error, None
        if had_error and not self.error:
            log.info("the remote %s works again", self._name)
        return True

    def _note(self, chore: _Chore, error: Exception) -> None:
        was_well = not self.error
        chore.error = without_passwords(str(error), self._address) or "it is too slow"
        if was_well:
            log.warning("%s", *self.warnings())

    async def _pull(self, remote: Remote) -> None:
        try:
            if await self._pulling.run(remote.lost_data):
                self._plan_refill()
            pulled = remote.pull()
            while (batch := await self._pulling.run(next, pulled, None)) is not None:
                trouble, outcomes = self._store.merge(batch, from_remote=True)
                if "dropped" in outcomes:
                    raise WriteFailed(trouble)
                if self._loading_until:
                    self._loading_until = time.monotonic() + _STALLED_S
        finally:
            self._loading_until = None
        self.has_pulled = True
        self._save_progress(remote)

    def _has_lost_data_lately(self) -> bool:
        return time.monotonic() < self._resend_at + _LONGEST_REFILL_PAUSE_S

    def _plan_refill(self) -> None:
        """With growing pauses, or a server that evicts what it is sent would be sent the whole store without end."""
        if time.monotonic() >= self._resend_at:
            log.warning("the remote %s has lost data; sending it the whole store", self._name)
            self._losses = self._losses + 1 if self._has_lost_data_lately() else 1
            self._resend_at = time.monotonic() + min(2**self._losses - 2, _LONGEST_REFILL_PAUSE_S)
        self._resend_after = b""
        self.push_soon()

    def _save_progress(self, remote: Remote) -> None:
        if self._resend_after is None and not self._store.unsaved:
            self._store.database.set_meta("remote", (self._name, remote.progress()))

    async def _push(self, remote: Remote) -> None:
        while self._resend_after is not None and time.monotonic() >= self._resend_at:
            self._store.database.set_meta("remote", None)
            self._resend_after = self._store.mark_unsent(self._resend_after)
            await asyncio.sleep(0.001)
        while entries := self._store.outbox():
            await self._pushing.run(remote.push, entries)
            self._store.mark_sent(entries)

    async def _renew(self, remote: SharesLeases) -> None:
        digests = [name for name in self._leases.held() if isinstance(name, bytes)]
        await self._leasing.run(self._timed, remote.renew, digests)

    def _timed(self, request: Callable[..., T], *arguments: Any) -> T:
        began = time.monotonic()
        answer = request(*arguments)
        took_s = time.monotonic() - began
        self._loop.call_soon_threadsafe(self._round_trips_s.append, took_s)
        return answer
