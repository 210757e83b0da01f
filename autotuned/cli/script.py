"""Running a user's script for `bench` or `tune`, and stopping it with all that it has started."""

import contextlib
import ctypes
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from autotuned.base.errors import ArgumentError, Error
from autotuned.bench.exchange import STOP_FILE, Findings, Orders, read_findings
from autotuned.cache.admin import Admin
from autotuned.cli.output import counted

_POLL_S, _GRACE_S = 0.2, 10.0
_PR_SET_CHILD_SUBREAPER = 36
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "make"}


class Run(NamedTuple):
    ranks: list[Findings]  # of the processes that took steps or met problems, by rank
    status: int | None  # if the script ended by itself
    is_finished: bool

    @property
    def ending(self) -> str:
        """For a script that was not stopped by us when it had done enough."""
        steps = counted(max((findings.steps for findings in self.ranks), default=0), "step")
        if self.status is None:
            return f"the time limit was reached after {steps}"
        if not self.status:
            return f"the script ended after {steps}"
        cause = signal.strsignal(-self.status) if self.status < 0 else f"exit status {self.status}"
        return f"the script failed ({cause}) after {steps}"


def run_script(command: Sequence[str], measures: bool, limit_s: float) -> Run:
    """Raises Error if the script fails, or meets no problem of ours."""
    variables = {"FLAGS_use_autotune": "1"}
    if not measures:
        variables |= {"AUTOTUNED_BUDGET_S": "0", "AUTOTUNED_HOOK": "0"}
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # The daemon is started first, so that it is not among the script's processes.
    with Admin(), tempfile.TemporaryDirectory(prefix="autotuned-") as folder:
        orders = Orders(folder, measures, time.time() + limit_s)
        status, is_finished = _supervise(command, variables | orders.as_environment(), orders)
        found = read_findings(folder)
    run = Run([findings for findings in found if findings.step or findings.problems], status, is_finished)
    if fault := next((findings.fault for findings in found if findings.fault), None):
        sys.stderr.write(fault)
        raise Error("the script could not be followed, because of the error above")
    if status:
        raise Error(f"{run.ending}; its own output is above")
    if not found:
        raise Error(f"{run.ending}, and had not imported PyTorch from an environment in which autotuned is installed")
    if not any(findings.problems for findings in run.ranks):
        verdict = "the script" if is_finished else f"{run.ending}, and it"
        raise Error(f"{verdict} ran nothing that autotuned tunes on this device")
    return run


def _supervise(command: Sequence[str], variables: dict[str, str], orders: Orders) -> tuple[int | None, bool]:
    # Orphans then become our children, so that all can be found, even the ranks that torchrun gives sessions.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        script = _start(command, variables)
        while (status := script.poll()) is None and time.time() < orders.deadline:
            stepping = [findings for findings in read_findings(orders.folder) if findings.step]
            if any(findings.fault for findings in stepping):
                break
            awaited = (findings for findings in stepping if not findings.is_finished)
            if any(findings.is_finished for findings in stepping) and not any(
                psutil.pid_exists(f.pid) for f in awaited
            ):
                _let_go(script, orders)
                return None, True
            time.sleep(_POLL_S)
        return status, False
    finally:
        _end_descendants()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _start(command: Sequence[str], variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    try:
        # In a session of its own, so that Ctrl-C reaches only this command.
        return subprocess.Popen(command, env=os.environ | variables, stdout=sys.stderr.fileno(), start_new_session=True)
    except OSError as error:
        cure = f"; try `-- python {shlex.join(command)}`" if command[0].endswith(".py") else ""
        raise ArgumentError(f"can't run {command[0]}: {error.strerror}{cure}") from None


def _let_go(script: "subprocess.Popen[bytes]", orders: Orders) -> None:
    """Have the processes leave as if the script had called sys.exit(0).

    Shells are killed first, or they would go on to their next command as if the training were complete.
    """
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if os.path.basename(process.exe()) in _SHELLS:
                process.kill()
    Path(orders.folder, STOP_FILE).touch()
    stepping = [findings.pid for findings in read_findings(orders.folder) if findings.step]
    leaving = [each for each in psutil.Process().children(recursive=True) if each.pid in (script.pid, *stepping)]
    psutil.wait_procs(leaving, _GRACE_S)


def _end_descendants() -> None:
    """A second Ctrl-C only takes away their time to clean up."""
    try:
        _signal_descendants(signal.SIGTERM)
    finally:
        while _signal_descendants(signal.SIGKILL):
            pass


def _signal_descendants(number: int) -> bool:
    """Whether any of them has ended."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
    return bool(psutil.wait_procs(descendants, _GRACE_S)[0])
