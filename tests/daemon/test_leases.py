import signal

from autotuned.cache import admin
from autotuned.cache.launch import Options, spawn
from autotuned.daemon import leases
from tests.support.daemons import connected, eventually, kill_daemon, paused
from tests.support.jobs import Job
from tools.synthetic import make_key, make_record

KEY = make_key(0)


def holder_trying(candidate):
    job = Job()
    job.do(f"""
        from tests.support.daemons import connected, make_key
        client = connected()
        assert client.claim(make_key(0))[0]
        client.trying(make_key(0), {candidate!r})
        assert client.claim_device("gpu")
    """)
    return job.process


def end(process, number=signal.SIGKILL):
    process.send_signal(number)
    eventually(lambda: admin.status()["leases"] == 0)


def test_one_client_holds_a_lease_until_it_submits_releases_or_leaves():
    first, second = connected(), connected()
    assert [first.claim(KEY)[0], first.claim(KEY)[0], second.claim(KEY)[0]] == [True, True, False]
    assert second.claim(make_key(1))[0]
    second.release(KEY)
    assert not second.claim(KEY)[0]
    first.submit(make_record(0))
    granted, stored = second.claim(KEY)
    assert (granted, stored.record) == (True, make_record(0))
    assert [first.claim_device("a"), second.claim_device("a"), second.claim_device("b")] == [True, False, True]
    first.release_device("a")
    assert second.claim_device("a")
    second.close()
    eventually(lambda: admin.status()["leases"] == 0)


def test_a_paused_holders_lease_runs_out():
    spawn(admin.current_location(create=True), Options(lease_s=0.5))
    client = connected()
    with paused(holder_trying("a/1").pid):
        eventually(lambda: client.claim(KEY)[0] and client.claim_device("gpu"))
    assert not client.lookup(KEY).bans


def test_a_lease_outlasts_the_daemon_but_not_its_holder():
    holder = holder_trying("a/1")
    kill_daemon()
    client = connected()
    assert [client.claim(KEY)[0], client.claim_device("gpu")] == [False, False]
    end(holder)
    assert [client.claim(KEY)[0], client.claim_device("gpu")] == [True, True]


def test_two_deaths_suspend_a_candidate_until_it_is_unbanned():
    client = connected()
    for bans in (set(), {"a/1"}):
        end(holder_trying("a/1"))
        assert client.lookup(KEY).bans == bans
    kill_daemon()
    assert (connected().lookup(KEY).bans, client.lookup(make_key(1)).bans) == ({"a/1"}, set())
    with admin.Admin() as cache:
        assert cache.unban(KEY, "a/1")
    assert not client.lookup(KEY).bans


def test_a_suspension_ends_by_itself(tmp_path, monkeypatch):
    table = leases.Leases(tmp_path / "leases", 30)
    assert [table.blame(KEY.digest, "a/1"), table.blame(KEY.digest, "a/1"), table.expire()] == [False, True, set()]
    monkeypatch.setattr(leases, "SUSPENSION_S", -1)
    assert (table.expire(), table.suspended(KEY.digest)) == ({KEY.digest}, [])
