"""A client outlives whatever happens to its daemon."""

import os
import shutil

from autotuned.base import settings
from autotuned.cache import admin
from autotuned.cache.usage import GroupUsage, StepUsage
from tests.support.daemons import connected, eventually, has_exited, kill_daemon, paused, serve
from tests.support.stores import by_key, disk_refusing_writes, stored_records, write_snapshot
from tools.synthetic import make_key, make_record


def test_rivals_adopt_the_same_record():
    first, second = connected(), connected()
    first.submit(make_record(0, seed=1))
    adopted = second.submit(make_record(0, seed=2))
    assert adopted == first.lookup(make_key(0)) == first.submit(make_record(0, seed=1))


def test_a_report_names_the_keys_that_changed():
    client, other, step = connected(), connected(), StepUsage(0, {})
    client.report(step)
    other.submit(make_record(1))
    assert [client.report(step), client.report(step)] == [{make_key(1).digest}, set()]
    with admin.Admin() as cache:
        cache.ban(None, "a/1")
    assert client.report(step) is None


def test_a_killed_daemon_is_replaced_and_has_lost_nothing():
    (client := connected()).submit(make_record(0))
    kill_daemon()
    client.submit(make_record(1))
    eventually(lambda: admin.status()["records"] == 2)
    eventually(lambda: client.report(StepUsage(0, {})) is None)  # anything may have changed meanwhile


def test_a_paused_daemon_costs_one_warning_and_gets_everything_afterwards(caplog):
    serve()
    (client := connected()).submit(make_record(0))
    with paused(admin.status()["pid"]):
        assert client.lookup(make_key(0)).record == make_record(0)
        assert client.claim(make_key(1))[0]
        assert client.claim_device("gpu")
        assert client.submit(make_record(1)).record == make_record(1)
        client.note_seen({make_key(2): 4})
        for step in range(500):  # were each to wait for the daemon, the test would run out of time
            client.report(StepUsage(step, {"conv": GroupUsage(hits=1).counts()}))
    with admin.Admin() as cache:
        eventually(lambda: [job.usage.totals["conv"].hits for job in cache.statistics()] == [500])
        assert cache.seen() == [(make_key(2), 4)]
    assert stored_records() == by_key(map(make_record, range(2)))
    assert ["does not answer" in record.message for record in caplog.records] == [True]


def test_a_removed_socket_is_put_back_by_the_same_daemon():
    daemon = serve()
    os.unlink(admin.status()["socket"])
    connected().submit(make_record(0))
    assert (admin.status()["pid"], admin.status()["records"]) == (daemon.pid, 1)


def test_after_the_directory_is_removed_results_go_to_a_new_store(cache_dir):
    (client := connected()).submit(make_record(0))
    with paused(pid := admin.status()["pid"]):
        shutil.rmtree(cache_dir)
    client.submit(make_record(1))
    eventually(lambda: has_exited(pid))
    eventually(lambda: stored_records() == by_key([make_record(1)]))


def test_what_a_full_disk_refuses_is_shared_from_memory_and_saved_later(caplog):
    serve()
    client, other = connected(), connected()
    with disk_refusing_writes():
        client.submit(make_record(0))
        assert other.lookup(make_key(0)).record == make_record(0)
        assert admin.status()["records"] == 0
    assert "is the disk full?" in caplog.text
    eventually(lambda: admin.status()["records"] == 1)


def test_a_damaged_snapshot_costs_a_warning(tmp_path, caplog):
    os.truncate(path := write_snapshot(tmp_path / "file", [make_record(0)]), 100)
    settings.update({"AUTOTUNED_SNAPSHOT": path})
    assert connected().lookup(make_key(0)).record is None
    assert f"{path} is damaged" in caplog.text


def test_a_snapshot_and_the_store_merge(tmp_path):
    settings.update({"AUTOTUNED_SNAPSHOT": write_snapshot(tmp_path / "file", map(make_record, range(2)))})
    (client := connected()).submit(later := make_record(1, generation=2))
    assert [client.lookup(make_key(index)).record for index in range(2)] == [make_record(0), later]


def test_a_client_that_names_another_remote_is_warned(tmp_path, caplog):
    serve()
    settings.update({"AUTOTUNED_REMOTE": tmp_path})
    connected()
    assert f"AUTOTUNED_REMOTE is {tmp_path}, but the running daemon's remote is none" in caplog.text
