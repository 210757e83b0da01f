"""Starting daemons, and finding and ending all that a test started."""

import contextlib
import http.client
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
from prometheus_client.parser import text_string_to_metric_families

from autotuned.base import settings
from autotuned.cache import admin, client
from autotuned.cache.wire import Connection
from tools.synthetic import make_key

COMMAND = (sys.executable, "-m", "autotuned.daemon")

_children = []


def owned(process):
    """Have a child killed when the test ends."""
    _children.append(process)
    return process


def eventually(condition, seconds=60):
    """The first true value of `condition`. The deadline is far off, so that only a hang meets it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def command(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True, timeout=60
    )


def serve(*arguments):
    """A daemon in the foreground for this process's AUTOTUNED_DIR, once it has read its remote."""
    environment = os.environ | {"AUTOTUNED_DIR": settings.get("AUTOTUNED_DIR")}
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment, stderr=subprocess.PIPE, text=True)
    owned(process)

    def is_ready():
        assert process.poll() is None, process.stderr.read()
        status = admin.status()
        return status["running"] and not status["loading"]

    eventually(is_ready)
    return process


def connected():
    """A client that is past its first connection, for which a busy machine could be too slow."""
    opened = client.Client()
    eventually(lambda: opened.lookup(make_key(0)) and opened._link._connection)
    return opened


def terminate(process):
    """All that a daemon logged, after a SIGTERM that it took well."""
    process.terminate()
    _, log = process.communicate(timeout=60)
    assert process.returncode == 0, log
    return log


def scrape():
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", admin.status()["metrics_port"])) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {(s.name, *sorted(s.labels.items())): s.value for family in families for s in family.samples}


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_daemon():
    os.kill(pid := admin.status()["pid"], signal.SIGKILL)
    eventually(lambda: has_exited(pid))


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def on_node(directory):
    """Within the block, this process has another AUTOTUNED_DIR."""
    before = settings.get("AUTOTUNED_DIR")
    settings.update({"AUTOTUNED_DIR": directory})
    try:
        yield
    finally:
        settings.update({"AUTOTUNED_DIR": before})


def end_daemon(live):
    """Kill the daemon that listens in `live`. One that is still starting finds its directory gone, and exits."""
    with contextlib.suppress(OSError), contextlib.closing(Connection(live / "daemon.sock")) as connection:
        if connection.peer.pid not in (0, os.getpid()):
            os.kill(connection.peer.pid, signal.SIGKILL)
    shutil.rmtree(live, ignore_errors=True)


def end_daemons(*directories):
    """End the daemons whose stores lie under `directories`, after the clients here that would start them again."""
    while _children:
        with _children.pop() as child:
            child.kill()
    for open_client in list(client._clients):
        with open_client._link.lock:
            open_client._link.close()
        open_client.close()
    for directory in directories:
        for name in (f"uid-{os.geteuid()}", f"autotuned-{os.geteuid()}-*"):
            for live in list(directory.rglob(name)):
                end_daemon(live)
