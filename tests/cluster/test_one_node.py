"""Whole jobs that share a daemon."""

import shutil
import signal

import pytest

from autotuned.cache import admin
from autotuned.search.choice import rank
from tests.support.daemons import connected, eventually, kill_daemon, paused, serve
from tests.support.jobs import Job, agree, together
from tests.support.namespaces import as_pid_one, with_mounts
from tests.support.stores import stored_records

TUNING = {"FLAGS_cudnn_exhaustive_search": 1}
TUNABLE = """
    import signal

    @at.tunable(group="fill", configs=[{"delay": 0.01}, {"delay": 0.0}, {"delay": 0.003}])
    def chosen(x, *, delay):
        if delay == 0 and os.environ.get("CRASH"):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(delay)
        return x + 1

    def call():
        assert (chosen(np.zeros(4)) == 1).all()
        (name,) = at.choices().values()
        return name
"""


def test_eight_processes_search_twenty_problems_once_and_agree():
    serve()
    jobs = [Job(FLAGS_use_autotune=1, RANK=rank) for rank in range(8)]
    together(jobs, "train(range(4, 24))")
    assert sum(job.get("searches()") for job in jobs) == 20
    choices = [job.get("at.choices()") for job in jobs]
    assert len(choices[0]) == 20
    assert choices == [choices[0]] * 8
    assert [record.generation for record in stored_records().values()] == [1] * 20


def test_containers_with_equal_pids_are_told_apart():
    serve()
    jobs = [Job(prefix=as_pid_one(), **TUNING) for _ in range(2)]
    together(jobs, "train(range(4, 12))")
    assert [job.get("os.getpid()") for job in jobs] == [1, 1]
    assert (sum(job.get("searches()") for job in jobs), agree(jobs), admin.status()["clients"]) == (8, True, 2)


def test_a_crashing_candidate_takes_two_ranks_and_no_more():
    serve()
    jobs = [Job(CRASH=1, **TUNING) for _ in range(4)]
    together(jobs, TUNABLE)
    for job in jobs[:2]:
        job.begin("call()")
        assert job.process.wait(60) == -signal.SIGKILL
        eventually(lambda: admin.status()["leases"] == 0)
    assert [job.get("call()") for job in jobs[2:]] == ["config/delay=0.003"] * 2
    assert [job.get("searches()") for job in jobs[2:]] == [1, 0]


def test_a_running_job_follows_overrides_at_its_next_step():
    serve()
    (job := Job(**TUNING)).do(TUNABLE)
    job.do("call(); at.set_flags({'FLAGS_cudnn_exhaustive_search': False})")
    with admin.Admin() as cache:
        (stored,) = cache.records()
        key, (first, second, default) = stored.record.key, (trial.name for trial in rank(stored))
        for override, expected in [
            (lambda: cache.pin(key, default), default),
            (lambda: cache.unpin(key), first),
            (lambda: cache.ban(key, first), second),
            (lambda: cache.ban(None, second), default),
            (lambda: cache.unban(None, second), second),
            (lambda: cache.unban(key, first), first),
            (lambda: cache.remove(key), default),
        ]:
            override()
            assert job.get("at.step() or call()") == expected
    assert job.get("searches()") == 1


def test_running_jobs_keep_their_winners_when_the_store_is_lost(cache_dir):
    daemon = serve()
    (tuning := Job(**TUNING)).do("train([6])")
    (frozen := Job(AUTOTUNED_FROZEN=1)).do("train([6])")
    with paused(daemon.pid):
        shutil.rmtree(cache_dir)
    daemon.wait(60)
    for job in (tuning, frozen):
        eventually(lambda job=job: job.get("at.step()") or admin.status().get("clients") == 1 + (job is frozen))
        job.do("train([6])")
    assert (tuning.get("searches()"), agree([tuning, frozen]), stored_records()) == (1, True, {})
    tuning.do("with at.tuning_policy('DB_CLEAN'): before = tuned_calls(); convolve(6)")
    assert tuning.get("tuned_calls() - before") == 0


@pytest.mark.parametrize("afterwards", ["pass", "at.step()"])
def test_a_search_that_another_rank_overtakes_lets_go_of_its_memory(afterwards):
    serve()
    overtaken, other = jobs = [Job(**TUNING) for _ in range(2)]
    together(jobs, "from autotuned.runtime.process import process")
    other.do("from autotuned.devices.registry import get_device; identity = get_device('cpu').identity")
    assert other.get("process().client.claim_device(identity)")
    waiting = "len(process().searcher.begun)"
    assert overtaken.get(f"convolve() or {waiting}") == 1
    other.do("convolve()")
    eventually(lambda: overtaken.do(f"{afterwards}; convolve()") or overtaken.get("tuned_calls()"))
    assert (overtaken.get(waiting), overtaken.get("searches()")) == (0, 0)


def test_threads_of_several_processes_share_each_search():
    serve()
    jobs = [Job(**TUNING) for _ in range(2)]
    program = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(convolve, [6, 7, 8, 9] * 50))
        assert at.settle()
    """
    together(jobs, program)
    assert (sum(job.get("searches()") for job in jobs), agree(jobs)) == (4, True)


def test_forked_workers_have_connections_of_their_own_and_leave_the_parents_alone():
    serve()
    (job := Job(**TUNING)).do("""
        import multiprocessing
        from autotuned.runtime.process import process
        convolve(6)
        assert process().client.claim_device("held")

        def work(size):
            convolve(6)
            convolve(size)
            return at.settle(), process().client.claim_device("held")

        with multiprocessing.get_context("fork").Pool(2) as pool:
            outcomes = pool.map(work, [7, 8])
        convolve(9)
    """)
    assert job.get("outcomes") == [[True, False]] * 2
    assert not connected().claim_device("held")
    assert (job.get("searches()"), job.finish()) == (2, "")


def test_a_lease_ends_with_its_holder_though_a_forked_child_lives_on():
    serve()
    (job := Job()).do("""
        from autotuned.runtime.process import process
        assert process().client.claim_device("held")
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
    """)
    job.process.kill()
    assert eventually(lambda: admin.status()["leases"] == 0, seconds=20)


def test_ranks_that_searched_alone_agree_once_the_daemon_is_back():
    daemon = serve()
    jobs = [Job(**TUNING) for _ in range(2)]
    together(jobs, "train([4])")
    with paused(daemon.pid):
        together(jobs, "train(range(5, 15))")
        assert sum(job.get("searches()") for job in jobs) == 21
    kill_daemon()
    eventually(lambda: agree(jobs) and admin.status()["records"] == 11)
    assert [len(job.finish().splitlines()) for job in jobs] == [1, 1]


@pytest.mark.parametrize("nothing_writable", [False, True])
def test_a_frozen_job_runs_from_a_snapshot_alone(nothing_writable, tmp_path):
    (tuning := Job(**TUNING)).do("from autotuned.cache import admin; admin.Admin(); train([6, 7])")
    with admin.Admin() as cache:
        cache.export(path := tmp_path / "baked")
    prefix = with_mounts(read_only=[tmp_path, "/tmp", "/var/tmp", "/dev/shm"]) if nothing_writable else ()
    places = dict.fromkeys(("AUTOTUNED_DIR", "HOME", "TMPDIR"), tmp_path)
    job = Job(prefix=prefix, AUTOTUNED_FROZEN=1, AUTOTUNED_SNAPSHOT=path, **places, **TUNING)
    job.do("""
        import pytest
        train([6, 7])
        pytest.raises(at.CacheMiss, convolve, 8)
    """)
    assert (job.get("at.choices()"), job.get("searches()")) == (tuning.get("at.choices()"), 0)
    assert (job.finish(), list(tmp_path.iterdir())) == ("", [path])


def test_a_frozen_job_names_a_snapshot_that_it_cannot_read(tmp_path):
    (job := Job(AUTOTUNED_FROZEN=1, AUTOTUNED_SNAPSHOT=tmp_path / "absent")).begin("convolve()")
    assert job.process.wait(60) == 1
    assert f"AUTOTUNED_SNAPSHOT: can't read the snapshot {tmp_path / 'absent'}" in job.log()
