"""Keys, records, pins and bans as entries, and back. docs/formats.md describes the bytes."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from operator import itemgetter, methodcaller

from autotuned._native.decoding import decode_trials, is_key, is_record_body
from autotuned.cache.entry import MAX_ENTRY_BYTES, Damaged, Entry, checksum, intact, merge, pack, seal, unpack
from autotuned.cache.key import DIGEST_BYTES, Key
from autotuned.cache.record import UNLIMITED, Coverage, Record, Stored, Trial

RECORD = b"r"
OVERRIDE = b"o"
EVERYWHERE = bytes(DIGEST_BYTES)  # stands for a key's digest in a ban that holds for all keys
_PIN = b"p"
_BAN = b"b"
_NO_ATTACHMENT = pack(b"")
_body_fields = itemgetter("families", "workspace_limit", "trials", "heuristic", "wins", "search_seconds")


def digest_of(address: bytes) -> bytes:
    return address[1 : 1 + DIGEST_BYTES]


def prefixes(digest: bytes) -> tuple[bytes, bytes, bytes]:
    """How the addresses of all entries that bear on one key begin."""
    return RECORD + digest, OVERRIDE + digest, OVERRIDE + EVERYWHERE


def pin_address(digest: bytes) -> bytes:
    return OVERRIDE + digest + _PIN


def is_tombstone(entry: Entry) -> bool:
    return entry.address.startswith(RECORD) and entry.rank[1:2] == (1,)


def is_record(entry: Entry) -> bool:
    return entry.address.startswith(RECORD) and not is_tombstone(entry)


def decode_key(packed: bytes) -> Key:
    if is_key(parts := unpack(packed)):
        version, group, fields, device, library, deterministic, alignment = parts
        key = Key(group, dict(fields), device, library, deterministic, alignment, version)
        with contextlib.suppress(ValueError):  # its text is not UTF-8
            if key.packed == packed:
                return key
    raise Damaged("a key has the wrong fields")


def encode_record(record: Record) -> Entry:
    coverage = record.coverage
    limit = min(int(coverage.workspace_limit), UNLIMITED)
    rank = (record.generation, int(record.removed), len(coverage.families), limit)
    body = {
        "families": sorted(coverage.families),
        "workspace_limit": limit,
        "trials": [
            (t.name, float(t.time_us), float(t.spread_us), float(t.host_us), int(t.workspace), t.rejected, t.stock)
            + (True,) * t.vetted
            for t in record.trials
        ],
        "heuristic": record.heuristic,
        "wins": record.wins,
        "search_seconds": float(record.search_seconds),
    }
    parts = (RECORD + record.key.digest, rank, record.key.packed, pack(body))
    entry = seal(*parts, pack(dict(sorted(record.artifacts.items()))) if record.artifacts else b"")
    # Artifacts only save compiling, so they are what goes when a record is too large.
    return entry if len(entry.blob) <= MAX_ENTRY_BYTES else seal(*parts)


def tombstone(record: Entry) -> Entry:
    """Outranks every record of the same generation, and none that a later search makes."""
    return seal(record.address, (record.rank[0], 1), record.subject, b"")


def without_artifacts(blobs: Iterable[bytes]) -> Iterator[bytes]:
    """Those that end in an empty attachment are passed on unread, since their reader checks them anyway."""
    for blob in blobs:
        if blob.endswith(_NO_ATTACHMENT):
            yield blob
        else:
            yield from (seal(entry.address, entry.rank, entry.subject, entry.body).blob for entry in intact([blob]))


def mentioning(blobs: Iterable[bytes], words: Iterable[str]) -> Iterator[Entry]:
    """The entries that have each of `words` somewhere: a sieve that costs far less than decoding them."""
    for needle in (word.encode(errors="surrogateescape") for word in words):
        blobs = filter(methodcaller("__contains__", needle), blobs)
    return intact(blobs)


def decode_record(entry: Entry, key: Key | None = None) -> Record:
    """`key` is the one that the caller asked for, if any."""
    key = key or decode_key(entry.subject)
    if entry.subject != key.packed or entry.address != RECORD + key.digest:
        raise Damaged("a record is filed under another key")
    if is_tombstone(entry):
        return Record(key, entry.rank[0], removed=True)
    try:
        body, artifacts = unpack(entry.body), unpack(entry.attachment) if entry.attachment else {}
        if is_record_body(body, artifacts):
            families, limit, rows, heuristic, wins, seconds = _body_fields(body)
            coverage, trials = Coverage(frozenset(families), limit), decode_trials(rows, Trial)
            return Record(key, entry.rank[0], coverage, trials, heuristic, wins, seconds, artifacts)
    except (TypeError, ValueError, KeyError):
        pass
    raise Damaged("a record has the wrong fields")


def _override(address: bytes, candidate: str | None, active: bool, known: Iterable[Entry]) -> Entry:
    # The last word wins: by the clock between nodes that haven't heard each other, and always over what was heard.
    stamp = max([time.time_ns() // 1000, *(entry.rank[0] + 1 for entry in known if entry.address == address)])
    return seal(address, (stamp,), b"", pack({"candidate": candidate, "active": active}))


def encode_pin(digest: bytes, candidate: str | None, known: Iterable[Entry]) -> Entry:
    """An entry that outranks any pin in `known`. None unpins."""
    return _override(pin_address(digest), candidate, candidate is not None, known)


def encode_ban(digest: bytes, candidate: str, active: bool, known: Iterable[Entry]) -> Entry:
    return _override(OVERRIDE + digest + _BAN + checksum(pack(candidate)), candidate, active, known)


def _in_force(entries: Iterable[Entry], kind: bytes) -> Iterator[str]:
    for entry in entries:
        if entry.address.startswith(OVERRIDE) and entry.address.startswith(kind, 1 + DIGEST_BYTES):
            with contextlib.suppress(Damaged):
                match unpack(entry.body):
                    case {"candidate": str(candidate), "active": True}:
                        yield candidate


def pins_in(entries: Iterable[Entry]) -> list[str]:
    return list(_in_force(entries, _PIN))


def bans_in(entries: Iterable[Entry]) -> frozenset[str]:
    return frozenset(_in_force(entries, _BAN))


def assemble(key: Key, entries: Iterable[Entry], suspended: Iterable[str] = ()) -> Stored:
    """What the entries that bear on `key`, rivals included, come to."""
    winners = merge(entries)
    record, generation = None, 0
    if entry := winners.pop(RECORD + key.digest, None):
        # A record that can't be read still has its generation, so that the next search replaces it.
        generation = entry.rank[0]
        try:
            record = None if is_tombstone(entry) else decode_record(entry, key)
        except Damaged:
            record = None
    if not (overrides := winners.values()):
        return Stored(record, generation, None, frozenset(suspended))
    return Stored(record, generation, next(_in_force(overrides, _PIN), None), bans_in(overrides).union(suspended))


def assemble_all(records: Iterable[Entry], overrides: Iterable[Entry]) -> Iterator[Stored]:
    """A Stored, with its record, for each of `records` that is neither removed nor damaged."""
    by_digest: dict[bytes, list[Entry]] = {}
    for entry in overrides:
        by_digest.setdefault(digest_of(entry.address), []).append(entry)
    everywhere = bans_in(merge(by_digest.get(EVERYWHERE, ())).values())
    for entry in filter(is_record, records):
        try:
            record = decode_record(entry)
        except Damaged:
            continue
        if record.key.digest in by_digest:
            own = merge(by_digest[record.key.digest]).values()
            yield Stored(record, record.generation, next(_in_force(own, _PIN), None), bans_in(own) | everywhere)
        else:
            yield Stored(record, record.generation, None, everywhere)
