"""Finding and ending the daemons that a test started."""

import contextlib
import os
import shutil
import signal

from autotuned.cache import client
from autotuned.cache.wire import Connection


def end_daemon(live):
    """Kill the daemon that listens in `live`. One that is still starting finds its directory gone, and exits."""
    with contextlib.suppress(OSError), contextlib.closing(Connection(live / "daemon.sock")) as connection:
        if connection.peer.pid not in (0, os.getpid()):
            os.kill(connection.peer.pid, signal.SIGKILL)
    shutil.rmtree(live, ignore_errors=True)


def end_daemons(*directories):
    """End the daemons whose stores lie under `directories`, after the clients here that would start them again."""
    for open_client in list(client._clients):
        with open_client._link.lock:
            open_client._link.close()
        open_client.close()
    for directory in directories:
        for name in (f"uid-{os.geteuid()}", f"autotuned-{os.geteuid()}-*"):
            for live in list(directory.rglob(name)):
                end_daemon(live)
