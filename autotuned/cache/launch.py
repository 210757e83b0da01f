"""Starting the daemon in the background."""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from autotuned.base.errors import Error
from autotuned.cache.location import Location
from autotuned.cache.wire import Connection

ORDERS_VARIABLE = "_AUTOTUNED_DAEMON"  # not an argument, where any user could read a remote's password
NOT_RUNNING = (FileNotFoundError, NotADirectoryError, ConnectionRefusedError)
DEFAULT_MAX_RECORDS = 1_000_000
_START_TIMEOUT_S = 30
_RIVAL_STARTER_S = 5
_DAEMON_IMPORTS = ("autotuned", "lmdb", "msgpack", "prometheus_client", "psutil", "redis")


@dataclass(frozen=True)
class Options:
    max_records: int | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    idle_exit_s: float | None = 600
    lease_s: float = 30


def try_lock(directory: Path) -> int | None:
    """Lock the store's directory itself: a lock file could be deleted from under a store that is in use."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _search_path() -> str:
    """This process's sys.path, less the program's own directories, whose modules could shadow the daemon's."""
    return os.pathsep.join(
        folder
        for folder in map(os.path.abspath, sys.path)
        if folder.startswith((os.path.join(sys.prefix, "lib"), os.path.join(sys.base_prefix, "lib")))
        or any(os.path.isfile(os.path.join(folder, name, "__init__.py")) for name in _DAEMON_IMPORTS)
    )


def spawn(location: Location, options: Options) -> None:
    """Return once a daemon listens: the new one, or one that was quicker."""
    orders = json.dumps([str(location.directory), str(location.live), location.remote, asdict(options)])
    try:
        # The daemon lets go of this pipe when it listens, and writes to it only why it can't.
        complaint = subprocess.run(
            [sys.executable, "-P", "-m", "autotuned.daemon.detached"],
            # Or each thread's heap would take 64 MiB of an address space that `ulimit -v` may limit.
            env={**os.environ, "MALLOC_ARENA_MAX": "1", "PYTHONPATH": _search_path(), ORDERS_VARIABLE: orders},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            timeout=_START_TIMEOUT_S,
        ).stdout
    except subprocess.TimeoutExpired:
        raise Error(f"the daemon did not start within {_START_TIMEOUT_S} s; see {location.log}") from None
    try:
        Connection(location.socket).close()
    except NOT_RUNNING:
        reason = complaint.decode(errors="replace").strip().rpartition("\n")[2] or f"see {location.log}"
        raise Error(f"the daemon did not start: {reason}") from None


def connect_or_start(location: Location) -> Connection:
    with contextlib.suppress(*NOT_RUNNING):
        return Connection(location.socket)
    # The store's own lock is what makes the daemon single. This one spares a node an interpreter's start per rank.
    with open(location.live / "start.lock", "wb") as turn:
        give_up = time.monotonic() + _RIVAL_STARTER_S
        while True:
            try:
                fcntl.lockf(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                my_turn = True
            except OSError:
                my_turn = time.monotonic() > give_up
                time.sleep(0.02)
            with contextlib.suppress(*NOT_RUNNING):
                return Connection(location.socket)
            if my_turn:
                spawn(location, Options())
                return Connection(location.socket)
