import dataclasses
import functools
import os
import random
import resource
import subprocess
import threading
from pathlib import Path

import lmdb
import psutil
import pytest

from autotuned.base.errors import Error
from autotuned.cache import admin, codec
from autotuned.cache.client import Client
from autotuned.cache.entry import pack
from tests.support import programs
from tests.support.daemons import COMMAND, command, connected, eventually, kill_daemon, serve, terminate
from tests.support.stores import by_key, fill, stored_records
from tools.synthetic import make_key, make_record


def stopped_store(records):
    fill(records)
    admin.stop()
    return Path(admin.status()["store"], "data.mdb")


def test_the_store_grows_by_itself():
    records = [dataclasses.replace(make_record(index), artifacts={"plan": bytes(1 << 20)}) for index in range(40)]
    assert stopped_store(records).stat().st_size > 40 << 20
    assert connected().lookup(make_key(39)).record == records[39]


def test_the_bound_takes_the_oldest_unused_records_and_no_override():
    daemon, client = serve("--max-records", 10), connected()
    client.ban(make_key(1), "a/1")
    fill([make_record(0)])
    for index in range(1, 30):
        client.lookup(make_key(0))
        fill([make_record(index)])
    assert stored_records().keys() == set(map(make_key, [0, *range(21, 30)]))
    assert client.lookup(make_key(1)).bans == {"a/1"}
    terminate(daemon)
    serve("--max-records", 3)
    eventually(lambda: admin.status()["records"] == 3)


def test_a_new_record_is_not_evicted_for_older_ones_that_are_in_use():
    serve("--max-records", 3)
    client = connected()
    for index in range(10):
        assert client.submit(make_record(index)).record == make_record(index)
    assert admin.status()["records"] == 3


def test_a_daemon_that_a_job_starts_keeps_a_larger_bound():
    for asked, kept in (5_000_000, 5_000_000), (10, 1_000_000):
        terminate(serve("--max-records", asked))
        with admin.Admin() as cache:
            assert cache.status()["max_records"] == kept
        admin.stop()


def test_a_store_that_outgrows_ulimit_v_is_still_served_and_the_limit_is_named(caplog):
    def large(index):
        return dataclasses.replace(make_record(index), artifacts={"plan": bytes(4 << 20)})

    daemon = serve()
    limit_mib = (psutil.Process(daemon.pid).memory_info().vms >> 20) + 150
    resource.prlimit(daemon.pid, resource.RLIMIT_AS, (limit_mib << 20,) * 2)
    fill([make_record(0)])
    with pytest.raises(Error, match=(named := f"limited to {limit_mib} MiB")):
        for index in range(1, 100):
            fill([large(index)])
    assert [connected().lookup(make_key(each)).record for each in (0, index)] == [make_record(0), large(index)]
    assert (named in caplog.text, named in command("status").stderr, named in terminate(daemon)) == (True,) * 3


def test_a_store_that_cannot_be_mapped_under_ulimit_v_names_the_limit():
    path = stopped_store([make_record(0)])
    environment = lmdb.open(str(path.parent), map_size=1 << 30, lock=False, lib_version=0)
    with environment, environment.begin(write=True) as transaction:
        transaction.put(b"ballast", bytes(130 << 20))
    limited = functools.partial(resource.setrlimit, resource.RLIMIT_AS, (128 << 20,) * 2)
    done = subprocess.run(COMMAND, preexec_fn=limited, capture_output=True, text=True, timeout=60)
    assert "limited to 128 MiB (ulimit -v)" in done.stderr


def test_a_store_of_a_later_format_is_left_alone(caplog):
    path = stopped_store([make_record(0)])
    environment = lmdb.open(str(path.parent), max_dbs=1, lock=False, lib_version=0)
    with environment, environment.begin(environment.open_db(b"meta"), write=True) as transaction:
        transaction.put(b"format", pack(2))
    before = path.read_bytes()
    assert "has format 2, and this release reads 1; upgrade" in command("start").stderr
    assert Client().submit(make_record(1)).record == make_record(1)
    assert "goes on without its shared cache" in caplog.text
    assert path.read_bytes() == before


def test_a_damaged_record_is_a_miss_until_it_is_searched_again():
    path, blob = stopped_store(map(make_record, range(3))), codec.encode_record(make_record(1)).blob
    path.write_bytes(path.read_bytes().replace(blob, blob[:-1] + b"?"))
    client = connected()
    assert [client.lookup(make_key(index)).record for index in range(3)] == [make_record(0), None, make_record(2)]
    assert len(stored_records()) == 2
    assert client.submit(make_record(1, seed=1)).record == make_record(1, seed=1)
    assert admin.status()["records"] == len(stored_records()) == 3


DAMAGE = {
    "header": lambda data: bytes(8192) + data[8192:],
    "cut short": lambda data: data[: len(data) // 2],
    "page headers": lambda data: (
        data[:8192] + b"".join(b"\xff" * 16 + data[at + 16 : at + 4096] for at in range(8192, len(data), 4096))
    ),
    "noise": lambda data: data[: len(data) // 2] + random.Random(0).randbytes(len(data) - len(data) // 2),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_set_aside_and_named_and_its_whole_records_survive(damage, caplog):
    records = [make_record(index) for index in range(300)]
    path = stopped_store(records)
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    whole = by_key(record for record in records if codec.encode_record(record).blob in damaged)
    assert len(whole) > 100
    connected()
    assert stored_records() == whole
    (aside,) = path.parent.parent.glob("damaged-*.mdb")
    assert aside.read_bytes() == damaged
    assert f"set aside as {aside}" in caplog.text


def test_a_file_that_is_cut_short_under_a_running_daemon_is_set_aside():
    fill(map(make_record, range(300)))
    path, client = Path(admin.status()["store"], "data.mdb"), connected()
    os.truncate(path, path.stat().st_size // 2)
    eventually(lambda: client.lookup(make_key(0)) and list(path.parent.parent.glob("damaged-*.mdb")))
    assert 100 < len(stored_records()) < 300


def test_a_daemon_killed_while_it_writes_keeps_all_that_it_acknowledged():
    acknowledged, done = [], threading.Event()

    def write():
        while not done.is_set():
            fill(records := [make_record(len(acknowledged) + index) for index in range(20)])
            acknowledged.extend(records)

    (writer := threading.Thread(target=write)).start()
    try:
        for _ in range(4):
            enough = len(acknowledged) + 40
            eventually(lambda enough=enough: len(acknowledged) > enough)
            kill_daemon()
    finally:
        done.set()
        writer.join()
    assert stored_records() == by_key(acknowledged)
    assert not admin.status()["warnings"]


def test_a_store_that_is_set_aside_on_a_full_disk_is_salvaged_once_there_is_room():
    path = stopped_store(records := [make_record(index) for index in range(10)])
    path.write_bytes(DAMAGE["header"](path.read_bytes()))
    full = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
    assert subprocess.run(COMMAND, preexec_fn=full, capture_output=True, timeout=60).returncode == 1
    assert stored_records() == by_key(records)
    assert "set aside as" in admin.status()["warnings"][0]


def test_a_commit_that_fails_at_its_very_end_is_no_damage(tmp_path):
    program = f"""
        import pathlib, psutil, pytest
        from autotuned.daemon.database import Database, WriteFailed
        database = Database(pathlib.Path({str(tmp_path)!r}))
        database.set_meta("value", 1)
        (for_the_root_page,) = [file.fd for file in psutil.Process().open_files() if file.flags & os.O_DSYNC]
        os.dup2(os.open(database.path, os.O_RDONLY), for_the_root_page)
        pytest.raises(WriteFailed, database.set_meta, "value", 2)
        before = database.meta("value")
        database.set_meta("value", 3)
        print(json.dumps([before, database.meta("value")]))
    """
    assert programs.run(program) == [1, 3]
