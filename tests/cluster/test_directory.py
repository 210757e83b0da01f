import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from autotuned.cache import admin, codec
from autotuned.cache.entry import merge
from autotuned.daemon.directory_remote import DirectoryRemote
from tests.support import commands, programs
from tests.support.daemons import command, connected, eventually, scrape, serve
from tests.support.namespaces import with_dead_mount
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


@contextlib.contextmanager
def as_user(uid, umask=0o022):
    if os.geteuid() != 0:
        pytest.skip("only root can be two users")
    before = os.umask(umask)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.umask(before)


@pytest.fixture
def sticky():
    """Not under tmp_path, which other users can't enter."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o1777)
        yield Path(directory)


def test_two_users_of_a_sticky_directory_keep_it_small(sticky):
    entries = [codec.encode_record(make_record(index, trials=1)) for index in range(300)]
    remotes = {uid: DirectoryRemote(sticky, None) for uid in (60001, 60002)}
    for index, entry in enumerate(entries):
        with as_user(uid := 60001 + index % 2):
            pulled(remotes[uid])
            remotes[uid].push([entry])
    assert len(list(sticky.glob("*.snapshot"))) <= 2 * 65
    assert sorted(pulled(DirectoryRemote(sticky, None))) == sorted(entries)  # each is there once


def test_another_users_private_files_are_reported(sticky):
    with as_user(60001, umask=0o077):
        DirectoryRemote(sticky, None).push([codec.encode_record(make_record(0))])
    with as_user(60002):
        assert pulled(remote := DirectoryRemote(sticky, None)) == []
    assert "can't be read: 1 in all, such as [Errno 13] Permission denied" in remote.warnings()[0]


def test_a_directory_that_hangs_is_reported_until_it_answers(tmp_path, caplog):
    (shared := tmp_path / "shared").mkdir()
    serve("--remote", shared, "--metrics-port", 0)
    client, before = connected(), signal.signal(signal.SIGIO, signal.SIG_IGN)
    # The kernel keeps whoever opens a file waiting while another process has a lease on it.
    with open(write_snapshot(shared / "held", [make_record(0)]), "r+b") as held:
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        (shared / "held").rename(shared / "held.snapshot")
        eventually(lambda: admin.status()["remote_error"], seconds=30)
        assert scrape()["autotuned_remote_up",] == 0
        client.lookup(make_record(0).key)
        for said in (command("status").stdout, commands.run("doctor", status=1).stdout, caplog.text):
            assert "it has not answered for 5 s" in said
    signal.signal(signal.SIGIO, before)
    eventually(lambda: admin.status()["records"] == 1 and not admin.status()["remote_error"])


@pytest.mark.parametrize("variable", ["AUTOTUNED_REMOTE", "AUTOTUNED_DIR"])
def test_doctor_names_a_dead_mount_with_no_daemon_running(tmp_path, variable):
    program = """
        from autotuned.cache import admin
        from autotuned.cli.checkup import examine
        from autotuned.daemon import remote
        admin._LOCATE_S = remote.HUNG_S = 1
        print(json.dumps([finding.detail for finding in examine() if finding.status == "failed"]))
    """
    (failure,) = programs.run(program, prefix=with_dead_mount(tmp_path), **{variable: str(tmp_path / "cache")})
    assert (str(tmp_path / "cache") in failure, "has not answered" in failure) == (True, True)
