"""Kill and pause the daemon and lease holders, remove the socket and the directory, and fill the disk, under jobs.

It fails if a job fails, gets a wrong result or waits too long for the cache, if the jobs don't come to the same winners
after a fault, or if a store loses a record that it acknowledged. The disk is "full" by a file size limit of 0 on the
daemon, which needs no privilege and fails every write.
"""

import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from autotuned.cache import admin
from tools.scratch_store import scratch_store

MOST_WAIT_S = 3.0
_RECOVERY_S = 60.0
_LONG_PAUSE_S = 4.0  # longer than a job may wait
_JOB_SETTINGS = {
    "FLAGS_cudnn_exhaustive_search": "1",
    "FLAGS_search_cache_max_number": "30",
    "AUTOTUNED_BUDGET_S": "inf",
    "AUTOTUNED_LOG": "error",
    "OMP_NUM_THREADS": "1",
}


class Violation(Exception):
    """A promise was broken."""


@dataclass
class Outcome:
    faults: Counter[str] = field(default_factory=Counter)
    acknowledged: int = 0
    longest_wait_s: float = 0.0


class _Job:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tools.fault_job"],
            cwd=Path(__file__).parent.parent,
            env=os.environ | _JOB_SETTINGS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.state: dict[str, Any] = {}  # the latest of each thing that it told
        self.acknowledged: list[tuple[str, float]] = []
        self.longest_wait_s = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def order(self, **orders: int) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(orders).encode() + b"\n")

    def end(self) -> None:
        self.process.kill()
        self.process.wait()

    def _listen(self) -> None:
        for event in map(json.loads, self.process.stdout or ()):
            self.longest_wait_s = max(self.longest_wait_s, event.get("wait_s", 0))
            if "acknowledged" in event:
                self.acknowledged.append((event["acknowledged"], event["at"]))
            self.state = self.state | event


class Campaign:
    """It uses, and removes, the store of AUTOTUNED_DIR."""

    def __init__(self, jobs: int, seed: int) -> None:
        self._rng = random.Random(seed)
        self._jobs = [_Job() for _ in range(jobs)]
        self._ended: list[_Job] = []
        self._round = 0
        self._store_since = 0.0
        self._outcome = Outcome()
        self.faults: dict[str, Callable[[], None]] = {
            "daemon killed": self._kill_daemon,
            "daemon paused": self._pause_daemon,
            "holder killed": self._kill_holder,
            "holder paused": self._pause_holder,
            "socket removed": self._remove_socket,
            "directory removed": self._remove_directory,
            "disk full": self._fill_disk,
        }

    def run(self, rounds: int) -> Outcome:
        try:
            self._begin_round()
            self._await_recovery()
            deck: list[str] = []
            for _ in range(rounds):
                deck = deck or self._rng.sample(list(self.faults), len(self.faults))
                self._strike(deck.pop())
        finally:
            for job in self._jobs:
                job.end()
        self._outcome.acknowledged = sum(len(job.acknowledged) for job in (*self._jobs, *self._ended))
        return self._outcome

    def _strike(self, fault: str) -> None:
        try:
            self.faults[fault]()
            self._await_recovery()
            self._check()
        except Violation as violation:
            raise Violation(f"round {self._round}, {fault}: {violation}") from None
        self._outcome.faults[fault] += 1

    def _begin_round(self) -> None:
        """Give the jobs new problems, and a moment to get into the middle of them."""
        self._round += 1
        for job in self._jobs:
            job.order(round=self._round)
        time.sleep(self._rng.uniform(0, 0.15))

    def _linger(self, may_be_long: bool = False) -> None:
        is_long = may_be_long and (not self._outcome.faults["daemon paused"] or self._rng.random() < 0.3)
        time.sleep(_LONG_PAUSE_S if is_long else self._rng.uniform(0.05, 0.6))

    def _daemon_in_a_new_round(self) -> dict[str, Any]:
        status = admin.status()
        self._begin_round()
        return status

    def _kill_daemon(self) -> None:
        os.kill(self._daemon_in_a_new_round()["pid"], signal.SIGKILL)

    def _pause_daemon(self) -> None:
        os.kill(pid := self._daemon_in_a_new_round()["pid"], signal.SIGSTOP)
        try:
            self._linger(may_be_long=True)
        finally:
            os.kill(pid, self._rng.choice((signal.SIGCONT, signal.SIGCONT, signal.SIGKILL)))

    def _remove_socket(self) -> None:
        os.unlink(self._daemon_in_a_new_round()["socket"])

    def _remove_directory(self) -> None:
        directory = self._daemon_in_a_new_round()["directory"]
        shutil.rmtree(directory, ignore_errors=True)  # the jobs may be making it again already
        self._store_since = time.monotonic()

    def _fill_disk(self) -> None:
        pid = self._daemon_in_a_new_round()["pid"]
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        self._linger()
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        if self._rng.random() < 0.25:
            os.kill(pid, signal.SIGKILL)

    def _strike_holder(self, number: signal.Signals) -> _Job:
        """One job gets the new problems first, so that it is sure to hold a lease."""
        victim = self._rng.choice(self._jobs)
        self._jobs.remove(victim)
        self._ended.append(victim)
        victim.order(round=self._round + 1, signal=number)
        os.waitid(os.P_PID, victim.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._begin_round()
        return victim

    def _kill_holder(self) -> None:
        if (status := self._strike_holder(signal.SIGKILL).process.wait()) != -signal.SIGKILL:
            raise Violation(f"a job failed with status {status}")
        self._jobs.append(newcomer := _Job())
        newcomer.order(round=self._round)

    def _pause_holder(self) -> None:
        victim = self._strike_holder(signal.SIGSTOP)
        self._jobs.append(self._ended.pop())
        others = self._jobs[:-1]
        self._await("the others to go on", lambda: all(job.state.get("round") == self._round for job in others))
        self._linger()
        victim.process.send_signal(signal.SIGCONT)

    def _await(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _RECOVERY_S
        while not condition():
            if failed := [job.process.returncode for job in self._jobs if job.process.poll() is not None]:
                raise Violation(f"a job failed with status {failed[0]}")
            if time.monotonic() > deadline:
                raise Violation(f"waited {_RECOVERY_S:.0f} s for {what}; {[job.state for job in self._jobs]}")
            time.sleep(0.02)

    def _await_recovery(self) -> None:
        def all_agree() -> bool:
            first, *others = [job.state.get("round") == self._round and job.state["choices"] for job in self._jobs]
            return bool(first) and all(other == first for other in others)

        self._await("the jobs to reach a daemon", lambda: admin.status().get("clients") == len(self._jobs))
        self._await("the jobs to agree on winners", all_agree)

    def _check(self) -> None:
        jobs = (*self._jobs, *self._ended)
        self._outcome.longest_wait_s = max(job.longest_wait_s for job in jobs)
        if self._outcome.longest_wait_s > MOST_WAIT_S:
            raise Violation(f"a job waited {self._outcome.longest_wait_s:.1f} s for the cache")
        owed = {id for job in jobs for id, at in list(job.acknowledged) if at > self._store_since}
        with admin.Admin() as cache:
            if lost := owed - {stored.record.key.id for stored in cache.records() if stored.record}:
                raise Violation(f"acknowledged records are lost: {sorted(lost)}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rounds", type=click.IntRange(1), default=500)
@click.option("--jobs", type=click.IntRange(2), default=3)
@click.option("--seed", type=int, default=0)
def main(rounds: int, jobs: int, seed: int) -> None:
    with scratch_store():
        try:
            outcome = Campaign(jobs, seed).run(rounds)
        except Violation as violation:
            with contextlib.suppress(OSError):
                click.echo(admin.current_location(create=False).log.read_text()[-3000:], err=True)
            raise click.ClickException(str(violation)) from None
    for fault, count in sorted(outcome.faults.items()):
        print(f"{fault:20}{count:6} rounds")
    print(f"{outcome.acknowledged} records acknowledged, none lost; no job failed, and no result was wrong")
    print(f"the longest wait for the cache was {outcome.longest_wait_s:.2f} s")


if __name__ == "__main__":
    main()
