import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from autotuned.cache import admin, codec
from autotuned.cache.entry import merge
from autotuned.daemon.directory_remote import DirectoryRemote
from tests.support.daemons import connected, eventually, serve
from tests.support.stores import by_key, fill, stored_records, write_snapshot
from tools.synthetic import make_record


def pulled(remote):
    return [entry for batch in remote.pull() for entry in batch]


def test_many_writers_that_all_compact_lose_nothing(tmp_path):
    def node(seed):
        remote, known = DirectoryRemote(tmp_path, None), []
        for entry in written[seed]:
            known += pulled(remote)
            remote.push([entry])
        return remote, known + written[seed]

    written = [
        [codec.encode_record(make_record(20 * seed + index, seed=seed, trials=1)) for index in range(60)]
        for seed in range(6)
    ]
    with ThreadPoolExecutor(6) as pool:
        nodes = list(pool.map(node, range(6)))
    expected = merge(entry for entries in written for entry in entries)
    for remote, known in [*nodes, (DirectoryRemote(tmp_path, None), [])]:
        assert merge(known + pulled(remote)) == expected
    assert len(list(tmp_path.glob("*.snapshot"))) < 80


def test_a_damaged_file_gives_its_whole_entries_and_is_set_aside(tmp_path, caplog):
    path = write_snapshot(tmp_path / "cut.snapshot", map(make_record, range(5)))
    os.truncate(path, path.stat().st_size - 100)
    (tmp_path / "notes.snapshot").write_text("not ours")
    assert len(merge(pulled(DirectoryRemote(tmp_path, None)))) == 4
    assert path.exists()  # it might still be on its way
    os.utime(path, (0, 0))
    pulled(DirectoryRemote(tmp_path, None))
    assert sorted(os.listdir(tmp_path)) == ["cut.damaged", "notes.snapshot"]
    assert f"{path} is damaged" in caplog.text


def test_an_exported_snapshot_can_be_dropped_in(tmp_path):
    serve("--remote", tmp_path)
    write_snapshot(tmp_path / "baked.snapshot", [make_record(0)])
    assert eventually(stored_records) == by_key([make_record(0)])


def test_a_directory_that_was_purged_is_filled_again(tmp_path):
    serve("--remote", shared := tmp_path / "shared")
    fill([make_record(0)])
    eventually(lambda: admin.status()["remote_backlog"] == 0)
    shutil.rmtree(shared)
    assert eventually(lambda: pulled(DirectoryRemote(shared, None))) == [codec.encode_record(make_record(0))]


def test_a_directory_that_cannot_be_written_costs_a_warning_until_it_can(tmp_path, caplog):
    (blocker := tmp_path / "mount").touch()
    serve("--remote", blocker / "shared")
    fill([make_record(0)])
    eventually(lambda: admin.status()["remote_error"])
    assert connected().submit(make_record(1)).record == make_record(1)
    assert f"the remote {blocker / 'shared'} is out of use" in caplog.text
    blocker.unlink()
    eventually(lambda: admin.status()["remote_backlog"] == 0 and not admin.status()["remote_error"])
    assert len(merge(pulled(DirectoryRemote(blocker / "shared", None)))) == 2
