"""What holds for both kinds of remote."""

from autotuned.cache import admin
from autotuned.cli.store import open_store
from tests.support.daemons import connected, eventually, kill_daemon, on_node, serve, terminate
from tests.support.jobs import Job
from tests.support.stores import by_key, exported, fill, stored_records, write_snapshot
from tools.synthetic import make_key, make_record


def records_on_a_new_node(directory, remote):
    with on_node(directory):
        serve("--remote", remote)
        return eventually(stored_records)


def test_a_job_on_an_empty_node_does_no_search(remote, tmp_path):
    outcomes = []
    for node in ("first", "requeued"):
        job = Job(FLAGS_use_autotune=1, AUTOTUNED_DIR=tmp_path / node, AUTOTUNED_REMOTE=remote)
        job.do("from autotuned.cache import admin; admin.Admin(); train(range(4, 9))")
        outcomes.append(job.get("searches(), at.choices()"))
        assert job.finish() == ""
        with on_node(tmp_path / node):
            admin.stop()
    assert outcomes == [[5, outcomes[0][1]], [0, outcomes[0][1]]]


def test_records_reach_the_remote_within_five_seconds(remote, tmp_path):
    serve("--remote", remote)
    connected().submit(make_record(0))
    eventually(lambda: admin.status()["remote_backlog"] == 0, seconds=5)
    kill_daemon()
    assert records_on_a_new_node(tmp_path / "node", remote) == by_key([make_record(0)])


def test_a_client_that_leaves_sees_its_last_results_off(remote, tmp_path, monkeypatch):
    monkeypatch.setattr("autotuned.cache.client._LAST_TRY_S", 30)  # for a busy machine
    daemon, client = serve("--remote", remote), connected()
    for index in range(5):
        client.submit(make_record(index))
    client.close()
    daemon.kill()
    assert records_on_a_new_node(tmp_path / "node", remote) == by_key(map(make_record, range(5)))


def test_sigterm_sends_what_is_left(remote, tmp_path):
    daemon = serve("--remote", remote)
    client = connected()
    for index in range(20):
        client.submit(make_record(index))
    terminate(daemon)
    assert records_on_a_new_node(tmp_path / "node", remote) == by_key(map(make_record, range(20)))


def test_a_store_that_had_no_remote_sends_all_that_it_has(remote, tmp_path):
    fill([make_record(0)])
    admin.stop()
    terminate(serve("--remote", remote))
    assert records_on_a_new_node(tmp_path / "node", remote) == by_key([make_record(0)])


def test_nodes_come_to_the_same_records_overrides_and_removals(remote, tmp_path):
    nodes = [tmp_path / f"node{index}" for index in range(3)]
    for seed, node in enumerate(nodes):
        with on_node(node):
            serve("--remote", remote)
            fill(make_record(index, seed=seed) for index in range(seed, 30))
            with admin.Admin() as cache:
                cache.pin(make_key(5), f"a/{seed}")
                cache.remove(make_key(10 + seed))

    def exports():
        for node in nodes:
            with on_node(node):
                yield exported()

    eventually(lambda: len(set(exports())) == 1)
    with on_node(nodes[0]):
        assert (len(stored_records()), connected().lookup(make_key(5)).pin) == (27, "a/2")


def test_a_command_sees_what_it_wrote_off(remote, tmp_path):
    daemon = serve("--remote", remote)
    records = [make_record(index, trials=1) for index in range(5000)]
    with open_store() as cache:
        cache.import_([write_snapshot(tmp_path / "file", records)])
    daemon.kill()
    with on_node(tmp_path / "node"):
        serve("--remote", remote)
        with admin.Admin() as cache:
            assert cache.status()["records"] == len(records)
