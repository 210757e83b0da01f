"""Feed mutated frames, entries, snapshots and requests to their decoders, and to a daemon of this run's own.

Checksums would stop nearly every mutation, so most are made inside them and sealed again.
"""

import contextlib
import dataclasses
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgpack

from autotuned.base.errors import ArgumentError
from autotuned.cache import admin, codec, snapshot, wire
from autotuned.cache.entry import Damaged, Entry, pack, parse, seal, unpack
from autotuned.cache.launch import connect_or_start
from autotuned.search.choice import rank
from tools.scratch_store import scratch_store
from tools.synthetic import make_record

_RECORD = dataclasses.replace(make_record(0, trials=3), artifacts={"plan": b"code"})
_KEY, _DIGEST = _RECORD.key, _RECORD.key.digest
_ENTRIES = [
    codec.encode_ban(codec.EVERYWHERE, "cudnn/eng1", True, []),
    codec.encode_pin(_DIGEST, "cudnn/eng2", []),
    codec.encode_record(_RECORD),
]
_JOIN = ("join", b"t" * 16, "job", 0, 1.0e9, {_DIGEST: "cudnn/eng0"}, ("gpu",))
_REQUESTS = [
    _JOIN,
    ("lookup", _DIGEST),
    ("claim", _DIGEST),
    ("release", _DIGEST),
    ("claim_device", "gpu"),
    ("release_device", "gpu"),
    ("trying", _DIGEST, "cudnn/eng0"),
    ("submit", _DIGEST, (_ENTRIES[2].blob,), True),
    ("merge", tuple(entry.blob for entry in _ENTRIES)),
    ("report", ((1, 0, {"conv": (1, 2, 3, 4, 0.5, 0.5)}),)),
    ("seen", {_KEY.packed: 3}),
    ("scan", b"r", False, b""),
    ("list_seen", b""),
    ("list_usage", b""),
    ("pardon", _DIGEST, "cudnn/eng0"),
]
_NUMBERS = (0, 1, -1, 2**63 - 1, 2**64 - 1, -(2**63), -0.5, 1e308, float("inf"), float("nan"))
_TEXTS = ("", "\udcff", "x" * 600, b"", b"\xff" * 16, b"r" * 600)
_ODDITIES: tuple[Any, ...] = (*_NUMBERS, *_TEXTS, None, True, (), ((),), {}, {"a": {}}, msgpack.ExtType(1, b"x"))


def _mutate_bytes(rng: random.Random, data: bytes) -> bytes:
    for _ in range(rng.randint(0, 3)):
        at = rng.randint(0, len(data))
        data = data[:at] + rng.randbytes(rng.choice((0, 1, 1, 4))) + data[at + rng.choice((0, 1, 1, 4, len(data))) :]
    return data


def _mutate(rng: random.Random, value: Any) -> Any:
    """`value` with one part, at any depth, changed, dropped or doubled."""
    if type(value) is dict and value and rng.random() < 0.9:
        items = list(value.items())
        name, item = items.pop(rng.randrange(len(items)))
        return dict(items + rng.choice([[], [(rng.choice(_TEXTS), item)], *3 * [[(name, _mutate(rng, item))]]]))
    if type(value) is tuple and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        return (*value[:at], *rng.choice([(), 2 * (value[at],), *4 * [(_mutate(rng, value[at]),)]]), *value[at + 1 :])
    if type(value) is bytes and rng.random() < 0.5:
        return _mutate_bytes(rng, value)
    return rng.choice(_ODDITIES)


def _mutate_packed(rng: random.Random, packed: bytes) -> bytes:
    return pack(_mutate(rng, unpack(packed))) if packed and rng.random() < 0.7 else _mutate_bytes(rng, packed)


def _mutate_entry(rng: random.Random) -> Entry:
    parts: list[Any] = list(rng.choice([*_ENTRIES, _ENTRIES[2]])[1:])
    at = rng.randrange(len(parts))
    parts[at] = _mutate(rng, parts[at]) if at < 2 else _mutate_packed(rng, parts[at])
    return seal(*parts)


def _frame(rng: random.Random) -> None:
    buffer = bytearray(_mutate_bytes(rng, wire.frame(rng.choice(_REQUESTS)) * 2))
    while wire.take_frame(buffer) is not None:
        pass


def _key(rng: random.Random) -> None:
    packed = _mutate_packed(rng, _KEY.packed)
    assert codec.decode_key(packed).packed == packed


def _entry(rng: random.Random) -> None:
    entry = parse(_mutate_entry(rng).blob)
    try:
        for stored in (codec.assemble(_KEY, [entry]), *codec.assemble_all([entry, _ENTRIES[2]], [entry])):
            rank(stored)
    except Damaged as error:
        raise AssertionError("damage must come out as a miss") from error


def _snapshot(rng: random.Random) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        snapshot.write(path := Path(scratch, "file"), _ENTRIES)
        whole = path.read_bytes()
        path.write_bytes(mutated := _mutate_bytes(rng, whole))
        snapshot.Snapshot(path).close()
        assert mutated == whole, "a changed snapshot was taken"


def _request(rng: random.Random) -> None:
    request = rng.choice([_mutate(rng, rng.choice(_REQUESTS))] * 3 + [("merge", (_mutate_entry(rng).blob,))])
    deadline = time.monotonic() + 30
    with contextlib.closing(connect_or_start(admin.current_location(create=False))) as connection:
        connection.greet(deadline)
        connection.ask((*_JOIN[:1], rng.randbytes(16), *_JOIN[2:]), deadline)
        connection.tell(request, deadline)
        connection.ask(("status",), deadline)


# Each with the one way in which it may refuse its input, and its share of the cases.
TARGETS: dict[str, tuple[Callable[[random.Random], None], type[Exception], int]] = {
    "frame": (_frame, Damaged, 6),
    "key": (_key, Damaged, 6),
    "entry": (_entry, Damaged, 6),
    "snapshot": (_snapshot, ArgumentError, 1),
    "request": (_request, ConnectionError, 2),
}


def fuzz(cases: int, seed: int) -> Counter[tuple[str, str]]:
    """Counts by target and outcome. It fills the store of AUTOTUNED_DIR with rubbish, and raises at the first fault."""
    outcomes = Counter[tuple[str, str]]()
    names = [name for name, (_, _, share) in TARGETS.items() for _ in range(share)]
    with admin.Admin() as cache:
        before = admin.status()
        for case in range(cases):
            rng = random.Random(f"{seed} {case}")
            target, refusal, _ = TARGETS[name := rng.choice(names)]
            try:
                target(rng)
                outcomes[name, "taken"] += 1
            except refusal:
                outcomes[name, "refused"] += 1
            except Exception as error:
                error.add_note(f"in case {case} of seed {seed}")
                raise
        list(cache.records()), cache.seen(), cache.statistics()
    assert admin.status()["pid"] == before["pid"], "the daemon died"
    for log in Path(before["directory"]).rglob("daemon.log*"):
        _, found, fault = log.read_text().partition("Traceback")
        assert not found, f"the daemon met an error that it did not expect{fault[:3000]}"
    return outcomes


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--cases", type=click.IntRange(1), default=100_000)
@click.option("--seed", type=int, default=0)
def main(cases: int, seed: int) -> None:
    with scratch_store():
        outcomes = fuzz(cases, seed)
    for name in TARGETS:
        print(f"{name:10}{outcomes[name, 'taken']:8} taken{outcomes[name, 'refused']:8} refused")


if __name__ == "__main__":
    main()
