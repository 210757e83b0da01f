"""The process that tunes on one device for `autotuned tune`. It is told what on the socket that argv names."""

import contextlib
import importlib.util
import logging
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from autotuned.base.errors import Error

if TYPE_CHECKING:
    from autotuned.core.problem import Problem


class _Forward(logging.Handler):
    """The command prints the log, so that it stays clear of the progress bar."""

    def __init__(self, send: Callable[[object], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(("log", record.getMessage()))


def _tune(device_name: str, problems: Sequence["Problem"], send: Callable[[object], None]) -> None:
    from autotuned.cli.ahead import tune_all
    from autotuned.cli.summary import summarise_choice
    from autotuned.devices.registry import get_device

    # First, as in a job, so that cuDNN, MIOpen and OpenMP are the copies that PyTorch brings.
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    for tuned in tune_all(problems, get_device(device_name)):
        summary = summarise_choice(tuned.key, tuned.stored, tuned.choice)
        send(("tuned", tuned.problem, summary, tuned.searched, tuned.error))


def main() -> None:
    # Ctrl-C is the command's to handle. Its SIGTERM unwinds the search, or the daemon would blame a candidate.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    connection, lock = Connection(int(sys.argv[1])), threading.Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    logging.getLogger("autotuned").addHandler(_Forward(send))
    with contextlib.suppress(EOFError, ConnectionError):  # the command is gone
        try:
            device_name, problems = connection.recv()
            _tune(device_name, problems, send)
        except Error as error:
            send(("stopped", str(error)))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # what is left is to hand in the statistics


if __name__ == "__main__":
    main()
