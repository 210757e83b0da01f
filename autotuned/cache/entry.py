"""The sealed unit that the store, snapshots and remotes all hold, and the rule by which rivals merge.

An entry is never taken apart and put together again, so what a later release adds to one survives this release.
"""

import contextlib
import hashlib
import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import msgpack

MAGIC = b"\xa7AT\x01"
HEADER = struct.Struct(">4sI16s")  # magic, length of the payload, its checksum
MAX_ENTRY_BYTES = 8 << 20
MAX_ADDRESS_BYTES = 255
_BATCH_BYTES = 4 << 20
_BATCH_ENTRIES = 2000
_SALVAGE_BLOCK = 1 << 20
_MAX_ITEMS = 1 << 18


class Damaged(ValueError):
    """Bytes that are not what they should be."""


class Entry(NamedTuple):
    blob: bytes  # all of it, as stored
    address: bytes  # entries with one address are rivals
    rank: tuple[int, ...]
    subject: bytes
    body: bytes
    attachment: bytes

    @property
    def checksum(self) -> bytes:
        return self.blob[8 : HEADER.size]

    def outranks(self, rival: "Entry | None") -> bool:
        """A total order, which makes merging commutative, associative and idempotent."""
        return rival is None or (self.rank, rival.checksum) > (rival.rank, self.checksum)


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogateescape")
    return packed


def unpack(data: bytes | bytearray | memoryview) -> Any:
    """Arrays come back as tuples."""
    try:
        items = min(len(data), _MAX_ITEMS)
        return msgpack.unpackb(
            data, use_list=False, unicode_errors="surrogateescape", max_array_len=items, max_map_len=items
        )
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise Damaged(f"not msgpack ({error})") from None


def checksum(data: bytes | memoryview) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def seal(address: bytes, rank: tuple[int, ...], subject: bytes, body: bytes, attachment: bytes = b"") -> Entry:
    payload = pack((address, rank, subject, body, attachment))
    return Entry(
        HEADER.pack(MAGIC, len(payload), checksum(payload)) + payload, address, rank, subject, body, attachment
    )


def blob_size(header: bytes) -> int:
    """The size of the whole entry that begins with `header`."""
    if len(header) < HEADER.size or not header.startswith(MAGIC):
        raise Damaged("an entry has no header")
    size: int = HEADER.size + HEADER.unpack_from(header)[1]
    if size > MAX_ENTRY_BYTES:
        raise Damaged(f"an entry is over {MAX_ENTRY_BYTES >> 20} MiB")
    return size


def parse(blob: bytes) -> Entry:
    payload = blob[HEADER.size :]
    if len(blob) > MAX_ENTRY_BYTES or not blob.startswith(HEADER.pack(MAGIC, len(payload), checksum(payload))):
        blob_size(blob)  # which has the better words for a bad header
        raise Damaged("an entry fails its checksum")
    if type(fields := unpack(payload)) is tuple and len(fields) >= 5:
        address, rank, subject, body, attachment = fields[:5]
        if (
            type(address) is type(subject) is type(body) is type(attachment) is bytes
            and 0 < len(address) <= MAX_ADDRESS_BYTES
            and type(rank) is tuple
            and set(map(type, rank)) == {int}
        ):
            return Entry(blob, address, rank, subject, body, attachment)
    raise Damaged("an entry has the wrong fields")


def intact(blobs: Iterable[bytes | None]) -> Iterator[Entry]:
    """The entries among `blobs` that are neither missing nor damaged."""
    for blob in blobs:
        try:
            if blob:
                yield parse(blob)
        except Damaged:
            continue


def salvage(file: BinaryIO) -> Iterator[Entry]:
    """Every whole entry in a damaged file, found by its bytes alone, so that the damage can't mislead."""
    position = 0
    while len(block := os.pread(file.fileno(), _SALVAGE_BLOCK + len(MAGIC) - 1, position)) >= len(MAGIC):
        for found in re.finditer(re.escape(MAGIC), block):
            start = position + found.start()
            with contextlib.suppress(Damaged):
                yield parse(os.pread(file.fileno(), blob_size(os.pread(file.fileno(), HEADER.size, start)), start))
        position += _SALVAGE_BLOCK


def merge(entries: Iterable[Entry]) -> dict[bytes, Entry]:
    winners: dict[bytes, Entry] = {}
    for entry in entries:
        if entry.outranks(winners.get(entry.address)):
            winners[entry.address] = entry
    return winners


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Portions that fit a frame, and that the daemon commits without keeping its clients waiting."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += len(entry.blob)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_ENTRIES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
