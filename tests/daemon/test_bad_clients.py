"""Whatever a client does wrong costs its own connection alone."""

import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from autotuned.cache import admin, codec
from autotuned.cache.wire import LENGTH, MAX_FRAME_BYTES, PROTOCOL, frame, socket_address
from tests.support.daemons import connected, serve, terminate
from tools.synthetic import make_key, make_record

HELLO = frame(("hello", PROTOCOL, "0"))


def bare_connection():
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    with socket_address(Path(admin.status()["socket"])) as address:
        connection.connect(address)
    return connection


def test_bad_frames_end_their_connection():
    daemon, bystander = serve(), connected()
    bystander.submit(make_record(0))
    causes = {
        b"GET / HTTP/1.1\r\n\r\n": "over the limit",
        frame(("status",)): "no hello",
        HELLO + LENGTH.pack(MAX_FRAME_BYTES + 1): "over the limit of 16 MiB",
        HELLO + LENGTH.pack(1) + b"\xc1": "not msgpack",
        HELLO + frame(("dance",)): "unknown verb",
        HELLO + frame(("lookup", b"short")): "wrong arguments",
        HELLO + frame(("merge", [codec.encode_record(make_record(1)).blob[:-1] + b"?"])): "checksum",
    }
    for data in causes:
        with bare_connection() as connection, contextlib.suppress(ConnectionResetError):
            connection.sendall(data)
            while connection.recv(1 << 16):
                pass
    with bare_connection() as cut_short, bare_connection() as stalled:
        cut_short.sendall(HELLO[:-1])
        cut_short.close()
        stalled.sendall(HELLO + LENGTH.pack(1000))
        assert connected().lookup(make_key(0)).record == make_record(0)
    assert (admin.status()["records"], admin.status()["clients"] >= 1) == (1, True)
    complaints = [line for line in terminate(daemon).splitlines() if "dropped the client" in line]
    assert all(cause in line for cause, line in zip(causes.values(), complaints, strict=True))


def test_a_client_that_never_reads_costs_no_memory_and_no_other_client():
    daemon, bystander = psutil.Process(serve().pid), connected()
    bystander.submit(dataclasses.replace(make_record(0), artifacts={"plan": bytes(1 << 20)}))
    before = daemon.memory_info().rss
    with bare_connection() as connection:
        connection.sendall(HELLO)
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            connection.sendall(frame(("lookup", make_key(0).digest)) * 1_000_000)
        bystander.submit(make_record(1))
        assert admin.status()["records"] == 2
        assert daemon.memory_info().rss - before < 30 << 20


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_is_turned_away_even_where_the_modes_let_them_in():
    daemon, path = serve(), Path(admin.status()["socket"])
    path.chmod(0o666)
    path.parent.chmod(0o711)
    program = f"""if True:
        import os, pathlib, socket
        from autotuned.cache.wire import Connection
        os.seteuid(65534)
        try:
            Connection(pathlib.Path({path.name!r}))
        except PermissionError as error:
            print(error)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect({path.name!r})
            print(connection.recv(1))
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=path.parent, capture_output=True, text=True, timeout=60)
    assert done.stdout.splitlines() == ["daemon.sock is served by another user (uid 0)", "b''"], done.stderr
    assert "turned away a client of uid 65534" in terminate(daemon)
