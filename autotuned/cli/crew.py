"""A process for each device. The daemon's leases spread the problems over them, and over other commands."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait

from autotuned.base import settings
from autotuned.cache.job import job_name
from autotuned.cli.shares import Share
from autotuned.cli.summary import Summary
from autotuned.core.problem import Problem
from autotuned.workloads.workload import Item

# A sticky error bans its candidate at once, and two crashes suspend it, so the third process gets past it.
_MOST_FRUITLESS_STARTS = 3
_POLL_S, _GRACE_S = 0.2, 5


@dataclass
class Outcome:
    item: Item
    device: str
    summary: Summary | None  # None where no process got to the problem
    searched: bool
    error: str | None

    @property
    def source(self) -> str:
        return "searched" if self.searched else "cached"


class _Worker:
    def __init__(self, share: int, device: str, variables: dict[str, str], fruitless: int) -> None:
        self.share, self.device, self.fruitless = share, device, fruitless
        self.last_words = ""
        self.connection, theirs = Pipe()
        job = {"AUTOTUNED_JOB": settings.get("AUTOTUNED_JOB") or f"tune {job_name()}"}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "autotuned.cli.worker", str(theirs.fileno())],
                env=os.environ | job | variables,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr.fileno(),  # a vendor's chatter must not get into the results
                pass_fds=[theirs.fileno()],
            )

    def wait(self) -> str:
        """Says why the process ended."""
        self.connection.close()
        try:
            self.process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
        status = self.process.wait()
        cause = self.last_words or (signal.strsignal(-status) if status < 0 else f"exit status {status}")
        return f"the process for {self.device} ended early ({cause})"


class Crew:
    def __init__(self, shares: list[Share]) -> None:
        self._shares = shares
        self._items = [{item.problem: item for item in share.items} for share in shares]
        self._outcomes: dict[tuple[int, Problem], Outcome] = {}
        self._workers: dict[object, _Worker] = {}  # by connection
        self.total = sum(map(len, self._items))

    def outcomes(self) -> list[Outcome]:
        """Of the problems that are finished, in the workload's order."""
        places = ((share, problem) for share, items in enumerate(self._items) for problem in items)
        return [self._outcomes[place] for place in places if place in self._outcomes]

    def run(
        self, on_progress: Callable[[int], None], on_remark: Callable[[str], None], deadline: float = math.inf
    ) -> None:
        """However this is left, no process stays behind."""
        try:
            self._start([(index, name) for index, share in enumerate(self._shares) for name in share.devices], 0)
            while self._workers and time.monotonic() < deadline:
                for connection in wait([worker.connection for worker in self._workers.values()], _POLL_S):
                    assert isinstance(connection, Connection)
                    self._hear(self._workers[connection], on_remark)
                    on_progress(len(self._outcomes))
        finally:
            for worker in self._workers.values():
                worker.process.terminate()
            for worker in self._workers.values():
                worker.wait()

    def _unfinished(self, share: int) -> list[Problem]:
        return [problem for problem in self._items[share] if (share, problem) not in self._outcomes]

    def _start(self, places: list[tuple[int, str]], fruitless: int) -> None:
        started = []
        for share, device in places:
            started.append(worker := _Worker(share, device, self._shares[share].variables, fruitless + 1))
            self._workers[worker.connection] = worker
        for worker in started:
            with contextlib.suppress(ConnectionError):  # its end is noticed when it is listened to
                worker.connection.send((worker.device, self._unfinished(worker.share)))

    def _hear(self, worker: _Worker, on_remark: Callable[[str], None]) -> None:
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            self._replace(worker, on_remark)
            return
        match message:
            case "tuned", problem, summary, searched, error:
                worker.fruitless = 0
                # Every process of a share reports every problem; the one that searched it has the last word.
                known = self._outcomes.get((worker.share, problem))
                if known is None or (not error and (searched or known.error)):
                    item = self._items[worker.share][problem]
                    self._outcomes[worker.share, problem] = Outcome(item, worker.device, summary, searched, error)
            case "log", text:
                on_remark(text)
            case "stopped", text:
                worker.last_words = text

    def _replace(self, worker: _Worker, on_remark: Callable[[str], None]) -> None:
        ending = worker.wait()
        del self._workers[worker.connection]
        if not (unfinished := self._unfinished(worker.share)):
            return
        if worker.fruitless < _MOST_FRUITLESS_STARTS:
            on_remark(f"{ending}; starting another")
            self._start([(worker.share, worker.device)], worker.fruitless)
        elif all(other.share != worker.share for other in self._workers.values()):
            for problem in unfinished:
                item = self._items[worker.share][problem]
                self._outcomes[worker.share, problem] = Outcome(item, worker.device, None, False, ending)
