import json
from pathlib import Path

import psutil
import pytest

from autotuned.base import settings
from autotuned.cache import admin, codec
from autotuned.daemon.redis_remote import RedisRemote
from tests.support import commands
from tests.support.daemons import command, connected, eventually, kill_daemon, on_node, paused, serve, terminate
from tests.support.formats import SAMPLES, assert_holds_the_samples
from tests.support.jobs import Job, agree, together
from tests.support.stores import by_key, fill, stored_records
from tools.synthetic import make_key, make_record


def test_a_cluster_searches_each_problem_once_and_outlives_its_server(server, tmp_path):
    nodes = [tmp_path / f"node{index}" for index in range(4)]
    daemons = []
    for node in nodes:
        with on_node(node):
            daemons.append(serve("--remote", server.url))
    jobs = [Job(FLAGS_cudnn_exhaustive_search=1, AUTOTUNED_DIR=node) for node in nodes * 2]

    together(jobs, "train(range(4, 24))")
    assert sum(job.get("searches()") for job in jobs) == 20
    assert agree(jobs)

    for job in jobs:
        job.begin("train(range(24, 34))")
    eventually(lambda: server.entries() > 20)
    server.kill()
    for job in jobs:
        job.wait()
    server.start()

    def stores():
        for node in nodes:
            with on_node(node):
                yield stored_records()

    eventually(lambda: server.entries() == 30 and len({frozenset(map(repr, s.values())) for s in stores()}) == 1)
    assert agree(jobs)
    assert len(jobs[0].get("at.choices()")) == 30
    logs = "".join([*(job.finish() for job in jobs), *map(terminate, daemons)])
    assert ("is out of use" in logs, "hunter2" in logs, "sesame" in logs) == (True, False, False)


def test_a_lease_holds_across_nodes_and_ends_with_its_node(server, tmp_path):
    with on_node(tmp_path / "other"):
        serve("--remote", server.url)
        other = connected()
    serve("--remote", server.url)
    holder = connected()
    assert [holder.claim(make_key(index))[0] for index in (0, 1)] == [True, True]
    assert [other.claim(make_key(index))[0] for index in (0, 1)] == [False, False]
    holder.submit(make_record(0))
    assert eventually(lambda: (answer := other.claim(make_key(0)))[0] and answer[1]).record == make_record(0)
    kill_daemon()
    assert eventually(lambda: other.claim(make_key(1))[0])


def test_a_server_that_hangs_denies_no_lease_and_gets_the_records_later(server, caplog):
    serve("--remote", server.url)
    client = connected()
    with paused(server.process.pid):
        for index in range(400):  # were each to wait for the server, the test would run out of time
            assert client.claim(make_key(index))[0]
            client.submit(make_record(index, trials=1))
    eventually(lambda: server.entries() == 400 and not admin.status()["remote_error"])
    assert "without its shared cache" not in caplog.text


def test_a_distant_server_shares_records_and_keeps_no_job_waiting_for_leases(server, distant_url, tmp_path):
    with on_node(tmp_path / "near"):
        serve("--remote", server.url)
        near = connected()
        assert near.claim(make_key(1))[0]
    serve("--remote", distant_url)
    eventually(lambda: "too slow for leases" in str(admin.status()["warnings"]))
    distant = connected()
    assert distant.claim(make_key(1))[0]
    distant.submit(make_record(1))
    assert eventually(lambda: near.lookup(make_key(1)).record) == make_record(1)


def test_a_full_server_is_still_read(server, tmp_path):
    serve("--remote", server.url)
    fill([make_record(0)])
    eventually(server.entries)
    server.client.config_set("maxmemory", 1)
    with on_node(tmp_path / "other"):
        serve("--remote", server.url)
        assert eventually(stored_records) == by_key([make_record(0)])
        client = connected()
        assert client.claim(make_key(1))[0]
        client.submit(make_record(1))
        assert "maxmemory" in eventually(lambda: admin.status()["remote_error"])
    server.client.config_set("maxmemory", 0)
    eventually(lambda: len(stored_records()) == 2)


def test_a_server_that_comes_back_with_old_data_is_brought_up_to_date(server):
    serve("--remote", server.url)
    fill([make_record(0)])
    eventually(server.entries)
    server.client.save()
    fill([make_record(1)])
    eventually(lambda: server.entries() == 2)
    admin.stop()
    server.kill()
    server.start()
    assert server.entries() == 1
    serve("--remote", server.url)
    eventually(lambda: server.entries() == 2)


@pytest.mark.parametrize("evicted", [["entries"], ["changes"], ["entries", "changes"]], ids="+".join)
def test_every_node_notices_an_eviction_even_after_another_has_filled_the_server(server, evicted):
    def pulled(remote):
        return {entry for batch in remote.pull() for entry in batch}

    entries = [codec.encode_record(make_record(index)) for index in range(6)]
    quick, slow = RedisRemote(server.url, None), RedisRemote(server.url, None)
    slow.push(entries[:1])
    assert (pulled(slow), pulled(quick), slow.lost_data(), quick.lost_data()) == ({entries[0]},) * 2 + (False,) * 2
    server.client.delete(*(f"autotuned:1:{name}" for name in evicted))
    assert quick.lost_data()
    quick.push(entries[1:])
    slow = RedisRemote(server.url, slow.progress())  # as after a restart
    assert slow.lost_data()
    slow.push(entries[:1])
    assert pulled(slow) == pulled(RedisRemote(server.url, None)) == set(entries)
    assert not slow.lost_data()


def test_entries_that_the_server_evicts_are_sent_again(server):
    serve("--remote", server.url)
    fill(map(make_record, range(3)))
    eventually(lambda: server.entries() == 3)
    server.client.delete("autotuned:1:entries")
    eventually(lambda: server.entries() == 3, seconds=30)


def test_the_job_that_starts_the_daemon_hears_of_a_wrong_password_once(server):
    url = f"redis://:wrong@127.0.0.1:{server.port}"
    assert "invalid username-password" in commands.run("doctor", status=1, AUTOTUNED_REMOTE=url).stdout
    job = Job(FLAGS_use_autotune=1, AUTOTUNED_REMOTE=url)
    job.do("train([4])")
    eventually(lambda: job.do("at.step()") or "is out of use" in job.log(), seconds=20)
    job.do("train([5])")
    assert job.finish().count("is out of use: invalid username-password") == 1
    assert "is out of use" in commands.run("ls").stderr


def test_a_damaged_entry_on_the_server_is_a_miss_and_is_replaced(server):
    entry = codec.encode_record(make_record(0))
    server.client.hset("autotuned:1:entries", entry.address, entry.blob[:-1])
    server.client.zadd("autotuned:1:changes", {entry.address: 1})
    serve("--remote", server.url)
    granted, stored = (client := connected()).claim(make_key(0))
    assert (granted, stored.record) == (True, None)
    client.submit(make_record(0))
    eventually(lambda: server.client.hget("autotuned:1:entries", entry.address) == entry.blob)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2sesame@{address}",
        "redis://sesame:hunter2@{address}/0",
        "redis://{address}?password=hunter2sesame",
        "redis://127.0.0.1:hunter2/sesame@{address}",
        "redis://:hunter2sesame@{address}?unknown=1",
        "rediss://:hunter2sesame@{address}",
    ],
    ids=["wrong", "with a user", "as an option", "not encoded", "a bad option", "no TLS there"],
)
def test_a_password_shows_nowhere(url, server, caplog):
    settings.update({"AUTOTUNED_REMOTE": url.format(address=f"127.0.0.1:{server.port}")})
    connected().submit(make_record(0))
    eventually(lambda: admin.status()["remote_error"])
    connected()
    status = admin.status()
    shown = [json.dumps(status), command("status").stdout, *psutil.Process(status["pid"]).cmdline(), caplog.text]
    kill_daemon()
    shown += [path.read_text("latin-1") for path in Path(status["directory"]).rglob("*") if path.is_file()]
    assert "is out of use" in caplog.text
    assert not [text for text in shown if "hunter2" in text or "sesame" in text]


def test_a_server_that_the_first_release_filled(server):
    (entries, blobs), (changes, numbers) = json.loads((SAMPLES / "redis.json").read_text()).items()
    server.client.hset(entries, mapping={bytes.fromhex(name): bytes.fromhex(blob) for name, blob in blobs.items()})
    server.client.zadd(changes, {bytes.fromhex(name): number for name, number in numbers.items()})
    serve("--remote", server.url)
    assert_holds_the_samples()
