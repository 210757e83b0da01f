import json
import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from autotuned import __version__
from autotuned.base.errors import Error
from autotuned.cache import admin, wire
from autotuned.cache.client import Client
from autotuned.cache.launch import Options, spawn
from tests.support import programs
from tests.support.daemons import COMMAND, command, connected, eventually, has_exited, owned, paused, serve, terminate
from tests.support.stores import by_key, stored_records
from tools.synthetic import make_key, make_record


def reported(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def test_the_foreground_daemon_leaves_cleanly_on_sigterm():
    daemon = serve()
    (client := connected()).submit(make_record(0))
    client.note_seen({make_key(1): 3})
    client.lookup(make_key(1))
    socket = Path(admin.status()["socket"])
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket, socket.parent)] == [0o600, 0o700]
    assert "stopping: asked to" in terminate(daemon)
    assert not socket.exists()
    assert stored_records() == by_key([make_record(0)])
    with admin.Admin() as cache:
        assert cache.seen() == [(make_key(1), 3)]


def test_start_status_and_stop(cache_dir):
    assert not reported("status")["running"]
    assert not any(cache_dir.iterdir())
    started = reported("start")
    assert (started["running"], started["records"]) == (True, 0)
    assert Path(started["socket"]).is_socket()
    assert Path(started["store"]).is_dir()
    assert reported("start")["pid"] == started["pid"]
    assert f"running, pid {started['pid']}" in command("status").stdout
    assert "other options" in command("start", "--max-records", 5).stderr
    assert "already serves" in command().stderr
    os.kill(started["pid"], signal.SIGSTOP)
    assert not reported("stop")["running"]
    eventually(lambda: has_exited(started["pid"]))
    assert command("stop").returncode == 0


def test_status_names_the_cure_for_a_daemon_that_does_not_answer(monkeypatch):
    with paused(serve().pid), pytest.raises(Error, match="does not answer; `autotuned-daemon stop`"):
        monkeypatch.setattr(admin, "_STATUS_S", 0.1)
        admin.status()


@pytest.mark.parametrize("arguments", [("--max-records", 0), ("start", "--remote", "ftp://:secret@localhost/")])
def test_bad_input_exits_2(arguments):
    done = command(*arguments)
    assert (done.returncode, "secret" in done.stderr, admin.status()["running"]) == (2, False, False)


def test_a_daemon_started_on_demand_keeps_nothing_of_its_starter():
    reader, writer = os.pipe()
    program = "from autotuned.cache import admin; admin.Admin()"
    subprocess.run([sys.executable, "-c", program], capture_output=True, pass_fds=[writer], check=True, timeout=60)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
    daemon = psutil.Process(admin.status()["pid"])
    assert (daemon.cwd(), os.getsid(daemon.pid) == os.getsid(0)) == ("/", False)
    assert not [region.path for region in daemon.memory_maps() if re.search("numpy|_native/(?!decoding)", region.path)]


def test_a_programs_own_modules_do_not_shadow_the_daemons(tmp_path):
    (tmp_path / "lmdb.py").write_text("raise SystemExit('the wrong module')")
    program = "from autotuned.cache import admin; admin.Admin(); print(admin.status()['records'])"
    assert programs.run(program, PYTHONPATH=str(tmp_path)) == 0


def test_an_idle_daemon_exits_but_not_while_a_client_is_connected():
    spawn(admin.current_location(create=True), Options(idle_exit_s=1.5))
    client = connected()
    pid = admin.status()["pid"]
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(pid).wait(2)
    assert not has_exited(pid)
    client.close()
    eventually(lambda: has_exited(pid))
    assert "stopping: idle" in Path(admin.status()["log"]).read_text()


def test_racing_starters_get_one_daemon():
    starters = [owned(subprocess.Popen([*COMMAND, "start", "--json"], stdout=subprocess.PIPE)) for _ in range(6)]
    clients = [Client() for _ in range(4)]
    for index, client in enumerate(clients):
        client.submit(make_record(index))
    assert {json.load(starter.stdout)["pid"] for starter in starters} == {admin.status()["pid"]}
    assert Path(admin.status()["log"]).read_text().count("INFO serving") == 1
    eventually(lambda: admin.status()["records"] == 4)


def test_another_protocol_is_found_out_at_the_handshake(monkeypatch, caplog):
    daemon = serve()
    monkeypatch.setattr(wire, "PROTOCOL", 99)
    monkeypatch.setattr(wire, "__version__", "9.9")
    with pytest.raises(Error, match=rf"daemon is version {__version__} .* client 9.9 .*autotuned-daemon stop"):
        admin.Admin()
    assert Client().submit(make_record(0)).record == make_record(0)
    assert "(protocol 99)" in caplog.text
    admin.stop()
    assert daemon.wait(60) == 0
