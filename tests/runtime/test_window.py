import threading

import numpy as np
import pytest

import autotuned as at
from autotuned.cache.admin import Admin
from autotuned.runtime import process, reporter, scheduler
from tests.support import programs
from tests.support.calls import convolve, searches


@pytest.mark.parametrize("enable", [True, False])
def test_paddles_expectation_of_sizes_and_rates(enable):
    at.set_config({"kernel": {"enable": enable, "tuning_range": [1, 2]}})
    x, w = np.ones((1, 1, 8, 8), np.float32), np.ones((2, 1, 3, 3), np.float32)
    assert at.autotune_status()["step_id"] == -1
    for step, rate in enumerate([0, 1 / 2, 2 / 3]):
        y = at.conv(x, w)
        at.conv_backward_data(y, w, x.shape)
        at.conv_backward_weight(y, x, w.shape)
        at.step()
        status = at.autotune_status()
        assert (status["step_id"], status["cache_size"], status["cache_hit_rate"]) == (step, 3, pytest.approx(rate))
    assert status["step_hit_rates"] == [0, 1, 1]
    assert (status["searches"], status["tuned_rate"]) == ((3, pytest.approx(1 / 3)) if enable else (0, 0))


def test_a_second_process_runs_the_winner_without_the_switch():
    program = "convolve(); print(json.dumps([at.autotune_status(), at.choices()]))"
    cold, cold_choices = programs.run(program, FLAGS_use_autotune="1")
    warm, warm_choices = programs.run(program)
    assert (cold["searches"], cold["misses"]) == (1, 1)
    assert (warm["searches"], warm["hits"], warm["tuned_rate"]) == (0, 1, 1)
    assert warm_choices == cold_choices


def test_training_searches_at_the_end_of_the_step():
    at.set_flags({"FLAGS_use_autotune": True})
    at.step()
    convolve()
    assert searches() == 0
    at.step()
    assert searches() == 1


@pytest.mark.parametrize(("flag", "expected"), [("AUTOTUNED_HOOK", 1), ("FLAGS_use_autotune", 0)])
def test_a_flag_that_changes_within_a_step_cancels_its_searches_only_if_it_allowed_them(flag, expected):
    at.set_flags({"FLAGS_use_autotune": True, flag: True})
    at.step()
    convolve()
    at.set_flags({flag: False})
    at.step()
    assert searches() == expected


def test_a_queue_that_sees_no_step_is_searched_at_the_call(monkeypatch):
    at.set_flags({"FLAGS_use_autotune": True})
    at.step()
    convolve()
    monkeypatch.setattr(scheduler, "_STEP_OVERDUE_S", 0)
    convolve()
    assert searches() == 1


def test_a_late_problem_is_searched_once_it_has_come_up_in_twenty_steps():
    at.set_flags({"FLAGS_use_autotune": True})
    for _ in range(10):
        at.step()
    for step in range(20):
        assert searches() == 0, step
        convolve()
        convolve()
        at.step()
    assert searches() == 1


def test_first_sights_get_half_the_budget_and_recurring_problems_the_rest():
    at.set_flags({"FLAGS_use_autotune": True})
    convolve(6)
    at.set_flags({"AUTOTUNED_BUDGET_S": 1.5 * at.autotune_status()["search_seconds"]})
    for _ in range(99):
        convolve(7)
    assert searches() == 1
    convolve(7)
    assert searches() == 2


def test_the_exhaustive_flag_searches_at_any_step():
    at.set_flags({"FLAGS_cudnn_exhaustive_search": True, "AUTOTUNED_TUNING_RANGE": "0,1"})
    for _ in range(30):
        at.step()
    convolve()
    at.step()
    assert searches() == 1


def test_settle_searches_all_that_was_seen():
    convolve(6)
    convolve(7)
    assert not at.settle(timeout=0)
    assert at.settle()
    assert searches() == 2


def test_threads_share_one_search():
    at.set_flags({"FLAGS_use_autotune": True})
    barrier, done = threading.Barrier(8), []

    def serve():
        barrier.wait()
        done.extend(convolve() for _ in range(20))

    threads = [threading.Thread(target=serve) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert at.settle()
    assert (len(done), searches()) == (160, 1)


@pytest.mark.parametrize(("most_bytes", "is_exceeded"), [(1 << 20, True), (1 << 40, False)])
def test_fewer_plans_are_kept_once_they_have_taken_much_memory(most_bytes, is_exceeded):
    program = f"""
        from autotuned.runtime import problems
        problems._MOST_GROWTH_BYTES, problems._FEW_PLANS = {most_bytes}, 20
        ballast = []  # in place of oneDNN's code, since NumPy's plans weigh next to nothing
        for size in range(5, 155):
            convolve(size)
            ballast.append(np.ones(1 << 15))
        print(at.autotune_status()["cache_size"])
    """
    assert programs.run(program) in (range(85, 100) if is_exceeded else [150])


def test_the_least_recently_used_plan_goes_first():
    at.set_flags({"FLAGS_search_cache_max_number": 2})
    for size in (5, 6, 5, 7):
        convolve(size)
    assert sorted(text.split()[2] for text in at.choices()) == ["x=1x4x5x5", "x=1x4x7x7"]
    convolve(6)
    assert at.autotune_status()["cache_size"] == 2


def test_parent_and_forked_child_both_go_on():
    program = """
        import multiprocessing
        convolve(40)
        children = [multiprocessing.get_context("fork").Process(target=convolve, args=(n,)) for n in (40, 41)]
        for child in children:
            child.start()
        convolve(42)
        for child in children:
            child.join()
        print(json.dumps([child.exitcode for child in children]))
    """
    assert programs.run(program, FLAGS_use_autotune="1") == [0, 0]


def test_short_steps_share_a_report_and_none_is_lost(monkeypatch):
    def reported_steps():
        with Admin() as admin:
            return [step for job in admin.statistics() for step in job.usage.steps]

    monkeypatch.setattr(reporter, "REPORT_INTERVAL_S", 1e6)
    for may_defer in (True, True, False, True, True):
        at.conv(np.ones((1, 1, 3), "float32"), np.ones((1, 1, 3), "float32"))
        process.process().step(may_defer)
    assert reported_steps() == [0, 1, 2]
    assert at.autotune_status()["step_hit_rates"] == [0, 1, 1, 1, 1]
    process.shut_down()
    assert reported_steps() == [0, 1, 2, 3, 4]
