"""Signal handlers and forks that come in the middle of our own work."""

from tests.support import programs


def test_a_signal_handler_may_run_operators_at_any_moment():
    program = """
        import signal
        sizes = iter(range(1, 61))
        def handler(*_):
            if size := next(sizes, None):
                assert (at.matmul(np.ones((size, 3)), np.ones((3, 3))) == 3).all()
                signal.setitimer(signal.ITIMER_REAL, 0.003)
        convolve(6), at.matmul(np.ones((1, 3)), np.ones((3, 3))), at.choices()  # Python's imports are not reentrant
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        while len(at.choices()) < 63:
            convolve(6), convolve(7), convolve(8), at.step()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(at.settle()))
    """
    assert programs.run(program, FLAGS_use_autotune="1")


def test_a_child_runs_whatever_another_thread_was_doing_at_the_fork():
    program = """
        import itertools, signal, threading, time
        sys.setswitchinterval(1e-5)
        at.set_flags({"FLAGS_search_cache_max_number": 20})
        convolve(5)
        threading.Thread(target=lambda: [convolve(6 + i % 100) for i in itertools.count()], daemon=True).start()
        ends = []
        for _ in range(60):
            time.sleep(0.003)
            if not os.fork():
                signal.alarm(20)
                convolve(4)
                os._exit(0)
            ends.append(os.wait()[1])
        print(json.dumps(ends), flush=True)
        os._exit(0)
    """
    assert programs.run(program, OMP_NUM_THREADS="1") == [0] * 60
