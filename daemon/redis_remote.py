"""A remote on Valkey or Redis: entries, the order in which they changed, and leases that expire."""

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from autotuned.cache import codec
from autotuned.cache.entry import HEADER, Entry, batches, intact

_PREFIX = "autotuned:1:"
_ENTRIES = _PREFIX + "entries"  # hash: address to entry
_CHANGES = _PREFIX + "changes"  # sorted set: address, by the number of its latest change
_ORIGIN = _PREFIX + "origin"  # a random token, replaced whenever the changes are numbered anew
_LEASE_MS = 5000  # the daemon renews it, so it need only outlast a hiccup
_TIMEOUT_S = 3
_NODE_TTL_S = 30 * 24 * 3600
_PULL_ENTRIES = 200

# The merge rule stays in Python. This stores an entry only if its rival is still the one that was compared.
_SWAP = f"""
local change = tonumber(redis.call('ZREVRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2] or 0)
local raced = 0
if change == 0 then redis.call('SET', KEYS[3], ARGV[1]) end
for i = 2, #ARGV, 3 do
    if string.sub(redis.call('HGET', KEYS[1], ARGV[i]) or '', 1, {HEADER.size}) == ARGV[i + 1] then
        change = change + 1
        redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
        redis.call('ZADD', KEYS[2], change, ARGV[i])
    else
        raced = raced + 1
    end
end
return raced
"""
# A server that is short of memory evicts whole keys, and may take the entries or their order alone.
_INSPECT = """
if redis.call('HLEN', KEYS[1]) ~= redis.call('ZCARD', KEYS[2]) then
    redis.call('DEL', KEYS[2])
    for change, address in ipairs(redis.call('HKEYS', KEYS[1])) do redis.call('ZADD', KEYS[2], change, address) end
    redis.call('SET', KEYS[3], ARGV[1])
end
local last_change = redis.call('ZREVRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2] or 0
return {redis.call('GET', KEYS[3]) or '', tonumber(redis.call('GET', KEYS[4]) or 0), tonumber(last_change)}
"""
_HOLD = f"""
local held = 0
for _, lease in ipairs(KEYS) do
    if (redis.call('GET', lease) or ARGV[1]) == ARGV[1] then
        redis.call('SET', lease, ARGV[1], 'PX', {_LEASE_MS})
        held = held + 1
    end
end
return held
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


def _lease(digest: bytes) -> str:
    return f"{_PREFIX}lease:{digest.hex()}"


class RedisRemote:
    def __init__(self, url: str, progress: Any) -> None:
        self._redis: Any = redis.Redis.from_url(
            url, socket_timeout=_TIMEOUT_S, socket_connect_timeout=_TIMEOUT_S, retry=Retry(NoBackoff(), 0)
        )
        self._holder = os.urandom(16)
        # A counter on the server goes up after each of this node's writes. If it is behind, so is the server.
        self._node: str = progress[0] if progress else f"{_PREFIX}node:{os.urandom(12).hex()}"
        self._writes: int = progress[1] if progress else 0
        self._last_change: int = progress[2] if progress else 0
        self._origin: bytes = progress[3] if progress and progress[3:] else b""
        self._counting = threading.Lock()
        self._rolled_back = False

    def progress(self) -> Any:
        return self._node, self._writes, self._last_change, self._origin

    def probe(self) -> None:
        self._redis.eval("return 1", 0)

    def warnings(self) -> list[str]:
        return []

    def lost_data(self) -> bool:
        with self._counting:
            keys = _ENTRIES, _CHANGES, _ORIGIN, self._node
            origin, writes, last_change = self._redis.eval(_INSPECT, len(keys), *keys, os.urandom(12))
            renumbered = origin != self._origin and (self._writes or self._last_change)
            if lost := renumbered or self._rolled_back or writes < self._writes or last_change < self._last_change:
                self._writes, self._last_change, self._rolled_back = writes, 0, False
            self._origin = origin
            return bool(lost)

    def pull(self) -> Iterator[list[Entry]]:
        began_at = self._last_change
        while changes := self._redis.zrangebyscore(
            _CHANGES, f"({self._last_change}", "+inf", start=0, num=_PULL_ENTRIES, withscores=True
        ):
            yield from batches(intact(self._redis.hmget(_ENTRIES, [address for address, _ in changes])))
            self._last_change = int(changes[-1][1])
        if self._last_change != began_at:
            try:
                self._count_write()
            except redis.ResponseError:  # full or read-only, and still worth reading
                return

    def push(self, entries: Sequence[Entry]) -> None:
        while swaps := self._swaps(entries):
            if not self._redis.eval(_SWAP, 3, _ENTRIES, _CHANGES, _ORIGIN, os.urandom(12), *swaps):
                break
        self._count_write()

    def claim(self, digest: bytes) -> tuple[bool, list[Entry]]:
        query = self._redis.pipeline(transaction=False)
        query.eval(_HOLD, 1, _lease(digest), self._holder)
        query.hmget(_ENTRIES, [codec.RECORD + digest, codec.pin_address(digest)])
        held, blobs = query.execute(raise_on_error=False)
        if isinstance(blobs, Exception):
            raise blobs
        return held != 0, list(intact(blobs))  # a server too full to note a lease denies none

    def renew(self, digests: Collection[bytes]) -> None:
        self._redis.eval(_HOLD, len(digests), *map(_lease, digests), self._holder)

    def release(self, digest: bytes, entries: Sequence[Entry]) -> None:
        try:
            if entries:
                self.push(entries)
        finally:
            self._redis.eval(_RELEASE, 1, _lease(digest), self._holder)

    def _swaps(self, entries: Sequence[Entry]) -> list[bytes]:
        swaps: list[bytes] = []
        for entry, blob in zip(entries, self._redis.hmget(_ENTRIES, [entry.address for entry in entries]), strict=True):
            if entry.outranks(next(intact([blob]), None)):
                swaps += entry.address, (blob or b"")[: HEADER.size], entry.blob
        return swaps

    def _count_write(self) -> None:
        with self._counting:
            query = self._redis.pipeline(transaction=False)
            writes, _, origin = query.incr(self._node).expire(self._node, _NODE_TTL_S).get(_ORIGIN).execute()
            if not self._writes:  # this node's first write may be what began the numbering
                self._origin = origin or b""
            self._rolled_back |= writes <= self._writes
            self._writes = writes
