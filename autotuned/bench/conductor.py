"""Taking one process of the script through the course, and ending it."""

import atexit
import contextlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from autotuned.bench import gpu
from autotuned.bench.course import Course, note_problems
from autotuned.bench.exchange import STOP_FILE, VARIABLE, Findings, Orders
from autotuned.bench.steps import StepFinder
from autotuned.cache.job import job_rank
from autotuned.dropin.summary import print_summary

_POLL_S = 0.02


class Conductor:
    def __init__(self) -> None:
        self._orders, self._findings = Orders(**json.loads(os.environ[VARIABLE])), Findings()
        self._course: Iterator[None] = iter(())
        self._lock = threading.Lock()
        self._findings.write(self._orders.folder)
        StepFinder(self._on_step)
        atexit.unregister(print_summary)  # the command has the last word
        atexit.register(self._at_exit)

    def _on_step(self, step: str) -> None:
        if self._findings.is_finished or gpu.is_capturing() or not self._lock.acquire(blocking=False):
            return
        try:
            if step != self._findings.step:
                self._begin(step)
            self._findings.steps += 1
            next(self._course)
        except StopIteration:
            self._finish()
        except Exception:
            self._findings.fault = traceback.format_exc()
            self._finish()
        finally:
            self._lock.release()

    def _begin(self, step: str) -> None:
        self._findings = Findings(rank=job_rank(), step=step)
        self._findings.write(self._orders.folder)
        self._course = Course(self._orders, self._findings).run()
        # The command's SIGTERM must unwind a search, or the daemon would blame the candidate that was running.
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    def _finish(self) -> None:
        """No rank leaves before all have finished, as its peers may still be reading what it sent."""
        self._findings.is_finished = True
        self._findings.write(self._orders.folder)
        while not Path(self._orders.folder, STOP_FILE).exists() and time.time() < self._orders.deadline:
            time.sleep(_POLL_S)
        sys.exit(0)

    def _at_exit(self) -> None:
        if not self._findings.is_finished:
            note_problems(self._findings)
            with contextlib.suppress(FileNotFoundError):  # the command is gone
                self._findings.write(self._orders.folder)
