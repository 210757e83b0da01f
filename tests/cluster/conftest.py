import contextlib
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse

import pytest
import redis

from tests.support.daemons import eventually, owned


class RedisServer:
    """A real one, on the loopback address. It forgets everything when it is killed, unless it has saved."""

    password = "hunter2/@:#?sesame"

    def __init__(self, program, directory):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:{urllib.parse.quote(self.password, safe='')}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        options = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password, "dir": directory, "save": ""}
        self._command = [program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
        self.start()

    def start(self):
        self.process = owned(subprocess.Popen(self._command, stdout=subprocess.DEVNULL))
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def entries(self):
        return self.client.hlen("autotuned:1:entries")

    def _answers(self):
        assert self.process.poll() is None
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()


@pytest.fixture
def server(tmp_path):
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if not program:
        pytest.skip("needs valkey-server or redis-server")
    return RedisServer(program, tmp_path)


@pytest.fixture
def distant_url(server):
    """The same server, a fifth of a second away."""

    def pump(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                time.sleep(0.1)
                sink.sendall(data)

    def relay():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield server.url.replace(f":{server.port}/", f":{listener.getsockname()[1]}/")
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=["directory", "redis"])
def remote(request, tmp_path):
    return str(tmp_path / "shared") if request.param == "directory" else request.getfixturevalue("server").url
