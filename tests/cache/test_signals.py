"""A signal handler may use the client, or raise, in the middle of another request."""

import contextlib
import os
import signal
import threading
import time

import pytest

from autotuned.base import settings
from autotuned.cache import admin
from tests.support import programs
from tests.support.daemons import connected, paused, serve
from tests.support.stores import fill
from tools.synthetic import make_key, make_record


@pytest.fixture
def daemon():
    process = serve()
    fill(map(make_record, range(2)))
    return process


@contextlib.contextmanager
def interrupted(daemon, handler):
    """The block's request is sent, and `handler` runs before the daemon has read it."""

    def resume_and_handle(*_):
        os.kill(daemon.pid, signal.SIGCONT)
        handler()

    before = signal.signal(signal.SIGUSR1, resume_and_handle)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    try:
        with paused(daemon.pid):
            timer.start()
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("frozen", [False, True])
def test_each_request_gets_its_own_reply(daemon, frozen, caplog):
    settings.update({"AUTOTUNED_FROZEN": frozen})
    client, inner = connected(), []
    with interrupted(daemon, lambda: inner.append(client.lookup(make_key(1)).record)):
        outer = client.lookup(make_key(0)).record
    assert (outer, inner, caplog.text) == (make_record(0), [make_record(1)], "")


def test_both_requests_get_their_leases(daemon):
    client, rival = connected(), connected()
    with interrupted(daemon, lambda: client.claim(make_key(3))):
        assert client.claim(make_key(2))[0]
    assert [rival.claim(make_key(index))[0] for index in (2, 3)] == [False, False]


def test_a_handler_may_close_the_client(daemon):
    client = connected()
    with interrupted(daemon, client.close):
        assert client.lookup(make_key(0)).record == make_record(0)
    assert admin.status()["clients"] == 0


def test_a_slow_handler_is_not_taken_for_a_slow_daemon(daemon, monkeypatch, caplog):
    client = connected()
    monkeypatch.setattr("autotuned.cache.link.PATIENCE_S", 1)
    with interrupted(daemon, lambda: time.sleep(1)):
        assert (client.lookup(make_key(1)).record, caplog.text) == (make_record(1), "")


@pytest.mark.parametrize("exception", [KeyboardInterrupt, TimeoutError])
def test_a_handlers_exception_reaches_the_program_and_leaves_no_reply(daemon, exception, caplog):
    def handler():
        raise exception

    client = connected()
    with pytest.raises(exception), interrupted(daemon, handler):
        client.lookup(make_key(0))
    assert (client.lookup(make_key(1)).record, caplog.text) == (make_record(1), "")


def test_signals_at_any_moment(daemon):
    program = """
        import random, signal, threading
        from tests.support.daemons import connected
        from tools.synthetic import make_record
        client, records, rng = connected(), [make_record(0), make_record(1)], random.Random(0)
        answers = []

        def look_up(record):
            answers.append(client.lookup(record.key).record == record)

        def handler(*_):
            global is_handled
            is_handled = True
            if rng.random() < 0.5:
                raise KeyboardInterrupt
            look_up(records[1])

        signal.signal(signal.SIGALRM, handler)
        for _ in range(400):
            try:
                is_handled = False
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                while not is_handled:
                    look_up(records[0])
            except KeyboardInterrupt:
                pass
        answers.append(False)
        (thread := threading.Thread(target=lambda: look_up(records[1]) or answers.remove(False), daemon=True)).start()
        thread.join(30)
        print(json.dumps([all(answers), len(answers) > 200]))
    """
    assert programs.run(program) == [True, True]
