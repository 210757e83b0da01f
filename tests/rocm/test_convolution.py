import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Task
from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.problem import ConvProblem
from tests.support.plans import check_plan


def conv(**fields):
    return ConvProblem(**{"input": (2, 4, 9, 9), "weight": (6, 4, 3, 3), "padding": 1} | fields).computation


def details(candidates):
    return [candidate.detail for candidate in candidates]


def test_guessing_building_and_running_need_no_find(double, device, family, rng):
    task = Task(conv(), device)
    assert details(family.heuristics(task)) == ["implicit_gemm-107", "gemm-91", "naive-85"]
    check_plan(device, family.build(task, "winograd-53", {}), task.computation, rng)
    events = double.events()
    assert (events["solution 53"], events["Find"], events["compiled while running"]) == (1, 0, 0)


def test_a_search_gets_the_solvers_that_only_a_normal_find_tries(double, device, family):
    for _ in range(2):
        *others, naive = family.candidates(Task(conv(), device))
        assert sorted(details(others)) == ["gemm-91", "implicit_gemm-107", "winograd-53"]
        assert (naive.detail, naive.last_resort) == ("naive-85", True)
        assert not any(candidate.last_resort for candidate in others)
        events = double.events()
        assert (events["Find"], events["exhaustive Find"], events["convolution tuned"]) == (1, 0, 0)


def test_find_keeps_to_the_workspace_limit_and_still_shows_what_it_left_out(device, family):
    found = details(family.candidates(Task(conv(), device, workspace_limit=0)))
    assert "winograd-53" not in found
    assert "gemm-91" in found


def test_a_find_short_of_memory_backs_off_and_frees_what_it_took(double, device, family):
    with pytest.raises(OutOfMemory):
        family.candidates(Task(conv(input=(1, 1, 1024, 1024), weight=(1024, 1, 3, 3)), device))
    events = double.events()
    assert (events["Find"], events["live allocations"]) == (0, 0)
    assert double.library.hipGetLastError() == 0


def test_deterministic_tasks_get_no_atomic_solution(device, family):
    assert "implicit_gemm-107" in details(family.candidates(Task(conv(), device)))
    strict = Task(conv(), device, deterministic=True)
    assert "implicit_gemm-107" not in details([*family.heuristics(strict), *family.candidates(strict)])


@pytest.mark.parametrize(
    ("override", "allow_tf32", "old_release", "forbidden"),
    [
        ("0", True, False, 0),
        ("0", False, False, 0),
        ("1", True, False, 0),
        ("1", False, False, 3),
        ("1", False, True, 1),
    ],
)
def test_tf32_is_never_asked_for_and_is_forbidden_where_it_would_be_on(
    double, monkeypatch, override, allow_tf32, forbidden
):
    monkeypatch.setenv("MIOPEN_TF32_OVERRIDE", override)
    device = get_device("rocm:0")
    for _ in range(3):
        OPERATOR.families(device)[0].build(Task(conv(allow_tf32=allow_tf32), device), "naive-85", {})
    events = double.events()
    assert (events["math type 0"], events["math type 1"]) == (0, forbidden)


@pytest.mark.parametrize("options", [{"exhaustive": True}, {"policy": TuningPolicy.SEARCH}])
def test_miopen_tunes_a_problem_that_already_has_a_stored_answer_and_a_plan(double, device, family, rng, options):
    family.candidates(Task(conv(), device))
    interim = family.build(Task(conv(), device), "winograd-53", {})
    assert double.events()["convolution tuned"] == 0
    family.candidates(Task(conv(), device, **options))
    events = double.events()
    assert (events["convolution tuned"], events["exhaustive Find"]) == (1, "exhaustive" in options)
    check_plan(device, interim, conv(), rng)
    assert double.events()["compiled while running"] == 0


def test_a_plan_built_under_a_policy_runs_without_it(double, device, family, rng):
    task = Task(conv(), device, policy=TuningPolicy.SEARCH_DB_UPDATE)
    plan = family.build(task, family.candidates(task)[0].detail, {})
    events = double.events()
    assert events["policy set to 4"] == events["policy set to 1"] > 0
    for _ in range(3):
        check_plan(device, plan, task.computation, rng)
    events = double.events()
    assert (events["miopenSetTuningPolicy"], events["ran under a policy"], events["convolution tuned"]) == (0, 0, 0)


def test_the_policy_is_restored_after_an_error(double, device, family, rng):
    with pytest.raises(BackendError, match="solution 9999"):
        family.build(Task(conv(), device, policy=TuningPolicy.SEARCH), "gemm-9999", {})
    check_plan(device, family.build(Task(conv(), device), "gemm-91", {}), conv(), rng)
    assert double.events()["ran under a policy"] == 0


def test_tuning_again_and_again_piles_up_no_handles(double, device, family):
    for size in [*range(5, 10), *[9] * 5]:
        task = Task(conv(input=(1, 4, size, size)), device, policy=TuningPolicy.SEARCH_DB_UPDATE)
        family.heuristics(task)
        family.build(task, family.candidates(task)[0].detail, {})
    gc.collect()
    events = double.events()
    assert (events["convolution tuned"], events["miopenCreateWithStream"]) == (10, 6)
    assert events["live handles"] <= 2
    assert (events["live descriptors"], events["live allocations"]) == (0, 0)


@pytest.mark.parametrize("detail", ["", "gemm", "gemm-", "gemm-0", "gemm--1", "gemm-" + "9" * 30, "spatial"])
def test_a_name_that_is_no_solution_is_refused(device, family, detail):
    with pytest.raises(BackendError, match="no kernel"):
        family.build(Task(conv(), device), detail, {})


def test_strides_past_32_bits_are_refused_and_not_cut_short(device, family):
    with pytest.raises(BackendError, match=r"2\^31"):
        family.build(Task(conv(input=(2, 4, 2**15, 2**15)), device), "naive-85", {})


def test_threads_take_turns_on_the_handle(double, device, family):
    task = Task(conv(input=(4, 4, 32, 32)), device)
    plan = family.build(task, "gemm-91", {})

    def work(seed):
        check_plan(device, plan, task.computation, np.random.default_rng(seed))
        family.candidates(task)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(32)))
    assert double.events()["refusals"] == 0
