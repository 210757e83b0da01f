import dataclasses
import itertools
import os

import pytest

from autotuned.base.errors import ArgumentError
from autotuned.cache import admin, codec, snapshot
from autotuned.cache.client import Client
from autotuned.cache.entry import seal
from tests.support.daemons import on_node
from tests.support.stores import by_key, exported, fill, stored_records, write_snapshot
from tools.synthetic import make_key, make_record


def test_any_order_of_imports_gives_the_same_bytes(tmp_path):
    removed = codec.tombstone(codec.encode_record(make_record(2)))
    pins = [codec.encode_pin(make_key(1).digest, name, []) for name in ("a/1", "a/2")]
    files = [
        write_snapshot(tmp_path / "a", [make_record(index, seed=1) for index in range(6)], pins[:1]),
        write_snapshot(tmp_path / "b", [make_record(index, seed=2) for index in range(3, 9)], [removed]),
        write_snapshot(tmp_path / "c", [make_record(4, generation=2)], pins[1:]),
    ]
    results = set()
    for node, order in enumerate(itertools.permutations(files)):
        with on_node(tmp_path / f"node{node}"), admin.Admin() as cache:
            cache.import_([*order, order[0]])
            results.add(exported())
            records = stored_records()
    assert len(results) == 1
    assert (len(records), records[make_key(4)].generation, make_key(2) in records) == (8, 2, False)


def test_pins_bans_and_compiled_code_travel(tmp_path):
    record = dataclasses.replace(make_record(0), artifacts={"plan": b"code"})
    fill([record])
    with admin.Admin() as cache:
        cache.pin(record.key, "a/pinned")
        cache.ban(record.key, "a/here")
        cache.ban(None, "a/everywhere")
        assert cache.export(tmp_path / "file") == 1
    with on_node(tmp_path / "node"), admin.Admin() as cache:
        assert cache.import_([tmp_path / "file"]).overrides == 3
        stored = Client().lookup(record.key)
    assert (stored.record, stored.pin, stored.bans) == (record, "a/pinned", {"a/here", "a/everywhere"})
    with snapshot.Snapshot(tmp_path / "file") as opened:
        assert list(opened.records()) == [stored]


def test_import_says_what_became_of_each_record():
    fill([make_record(0), make_record(1, generation=2), make_record(2)])
    with admin.Admin() as cache:
        cache.remove(make_key(2))
    elsewhere = dataclasses.replace(make_record(3), key=dataclasses.replace(make_key(3), library="cudnn 10"))
    imported = fill([*map(make_record, range(3)), elsewhere])
    assert (imported.records, imported.unchanged, imported.outranked, imported.removed, imported.added) == (
        4,
        1,
        1,
        1,
        1,
    )
    assert {platform.library: count for platform, count in imported.platforms.items()} == {
        "cudnn 9.19.0": 3,
        "cudnn 10": 1,
    }


def test_entries_of_a_later_release_pass_through_unchanged(tmp_path):
    unknown = [seal(b"x" * 20, (1,), b"?", b"?"), seal(codec.RECORD + b"k" * 16, (1, 0), b"\x91\x02", b"?")]
    with admin.Admin() as cache:
        assert cache.import_([path := write_snapshot(tmp_path / "file", entries=unknown)]).unreadable == 1
    assert (stored_records(), exported()) == ({}, path.read_bytes())


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    whole = write_snapshot(path := tmp_path / "file", [make_record(index, trials=1) for index in range(2)]).read_bytes()
    entry = codec.encode_record(make_record(0, trials=1)).blob
    variants = [whole + b"\n", whole.replace(entry, b""), whole.replace(entry, 2 * entry)]
    for at in range(len(whole)):
        variants += whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(ArgumentError, match=str(path)):
            snapshot.Snapshot(path)


def test_one_damaged_file_keeps_all_from_being_taken(tmp_path):
    sound = write_snapshot(tmp_path / "sound", [make_record(0)])
    cut = write_snapshot(tmp_path / "cut", map(make_record, range(1, 9)))
    os.truncate(cut, cut.stat().st_size - 30)
    with admin.Admin() as cache, pytest.raises(ArgumentError, match="cut is damaged: it is cut short"):
        cache.import_([sound, cut])
    assert stored_records() == {}


def test_what_is_no_snapshot_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "text").write_text("n,c,h,w\n")
    (tmp_path / "later").write_bytes(b"autotuned snapshot\n\0\0\0\2")
    causes = {"pipe": "not a regular file", "text": "not a snapshot", "later": "format 2.*upgrade", "no": "No such"}
    for name, cause in causes.items():
        with pytest.raises(ArgumentError, match=cause):
            snapshot.Snapshot(tmp_path / name)


def test_an_interrupted_export_leaves_the_old_file(tmp_path):
    before = write_snapshot(path := tmp_path / "file", [make_record(0)]).read_bytes()

    def entries():
        yield codec.encode_record(make_record(1))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        snapshot.write(path, entries())
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_store_of_many_replies_is_exported_whole(tmp_path):
    records = [dataclasses.replace(make_record(index), artifacts={"plan": bytes(7 << 20)}) for index in range(4)]
    records += map(make_record, range(4, 3000))
    fill(records)
    assert exported() == write_snapshot(tmp_path / "file", records).read_bytes()
    assert stored_records().keys() == by_key(records).keys()
