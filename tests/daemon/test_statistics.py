import contextlib
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from autotuned.cache import admin
from autotuned.cache.job import job_name
from autotuned.cache.usage import MAX_SEEN, GroupUsage, StepUsage
from autotuned.cache.wire import Connection
from autotuned.daemon.usage import FIRST_STEPS, LATEST_STEPS, MAX_GROUPS
from tests.support.daemons import connected, eventually, serve, terminate
from tests.support.jobs import Job, together
from tools.synthetic import make_key


def statistics():
    with admin.Admin() as cache:
        return cache.statistics()


def test_counts_by_job_rank_and_step_outlast_the_job_and_the_daemon():
    connected()
    jobs = [Job(AUTOTUNED_JOB="train", RANK=rank) for rank in range(2)]
    together(jobs, "for _ in range(3): convolve(6); convolve(7); at.step()")
    jobs[1].do("convolve(6)")
    for job in jobs:
        job.finish()
    admin.stop()
    (found,) = statistics()
    assert (found.name, found.processes) == ("train", 2)
    steps = {step: (groups["conv"].hits, groups["conv"].misses) for step, groups in found.usage.steps.items()}
    assert steps == {0: (0, 4), 1: (4, 0), 2: (4, 0)}
    assert {rank: usage.totals["conv"].calls for rank, usage in found.ranks.items()} == {0: 6, 1: 7}


def test_a_daemon_that_stops_counts_every_report_that_it_has_answered():
    def report_until_stopped(rank):
        answered, deadline = 0, time.monotonic() + 60
        with contextlib.closing(Connection(socket_path)) as connection, contextlib.suppress(ConnectionError):
            connection.greet(deadline)
            connection.ask(("join", os.urandom(16), "train", rank, time.time(), {}, ()), deadline)
            while True:
                connection.ask(("report", [(answered + 1, answered, {"conv": GroupUsage(hits=1).counts()})]), deadline)
                answered += 1
        return answered

    daemon, socket_path = serve(), Path(admin.status()["socket"])
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(report_until_stopped, range(8))
        eventually(lambda: [job.processes for job in statistics()] == [8])
        terminate(daemon)
    assert statistics()[0].usage.totals["conv"].hits >= sum(answers) > 0


def test_history_is_bounded_and_totals_are_whole():
    client = connected()
    for step in range(1000):
        client.report(StepUsage(step, {f"group {step}": GroupUsage(hits=1).counts()}))
    (found,) = statistics()
    assert list(found.usage.steps) == [*range(FIRST_STEPS), *range(1000 - LATEST_STEPS, 1000)]
    assert (len(found.usage.totals), sum(usage.hits for usage in found.usage.totals.values())) == (MAX_GROUPS + 1, 1000)


def test_of_endless_shapes_the_most_called_are_remembered():
    client = connected()
    client.note_seen({make_key(0): 5})
    for start in (1, MAX_SEEN):
        client.note_seen({make_key(index): 1 for index in range(start, start + 6000)})
    client.lookup(make_key(0))
    with admin.Admin() as cache:
        seen = cache.seen()
    assert (seen[0], len(seen) <= MAX_SEEN) == ((make_key(0), 5), True)


@pytest.mark.parametrize(("given", "name"), [({}, "77"), ({"AUTOTUNED_JOB": "mine"}, "mine")])
def test_a_job_is_named_by_its_user_else_by_the_scheduler(given, name, monkeypatch):
    for variable, value in {"SLURM_JOB_ID": "77", **given}.items():
        monkeypatch.setenv(variable, value)
    assert job_name() == name


def test_ranks_in_sessions_of_their_own_are_one_job_under_torchrun():
    program = "from autotuned.cache.job import job_name; print(job_name())"
    names = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={"TORCHELASTIC_RUN_ID": "none"}, start_new_session=True, text=True
        )
        for _ in range(2)
    }
    assert names == {f"python@{socket.gethostname()}:{os.getpid()}\n"}


@pytest.mark.parametrize(("variables", "jobs"), [({}, 2), ({"RANK": "0"}, 1)])
def test_runs_of_one_shell_script_are_jobs_of_their_own_with_their_children(variables, jobs, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import subprocess, sys\n"
        "from autotuned.cache.job import job_name\n"
        "print(job_name(), flush=True)\n"
        "sys.argv[1:] or subprocess.run([sys.executable, __file__, 'child'])"
    )
    command = ["sh", "-c", '"$0" "$1"; "$0" "$1"; true', sys.executable, script]
    first, its_child, second, _ = subprocess.check_output(command, env=variables, text=True).splitlines()
    assert (len({first, second}), its_child) == (jobs, first)
