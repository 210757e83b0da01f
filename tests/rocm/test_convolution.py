import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Task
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


def test_every_solution_is_listed_even_when_find_returns_a_stored_answer(double, device, family):
    for measured in (1, 0):
        found = details(family.candidates(Task(conv(), device)))
        assert sorted(found) == ["gemm-91", "implicit_gemm-107", "naive-85", "winograd-53"]
        events = double.events()
        assert (events["Find"], events["Find measured"], events["exhaustive Find"]) == (1, measured, 0)


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weight"])
def test_naive_solvers_are_last_resorts(device, family, direction):
    *others, naive = family.candidates(Task(conv(direction=direction), device))
    assert naive.detail.startswith("naive") and naive.last_resort
    assert others and not any(candidate.last_resort for candidate in others)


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
    gradient = conv(direction="backward_weight")
    assert "implicit_gemm-110" in details(family.candidates(Task(gradient, device)))
    strict = Task(gradient, device, deterministic=True)
    assert "implicit_gemm-110" not in details([*family.heuristics(strict), *family.candidates(strict)])


@pytest.mark.parametrize(("allow_tf32", "math_type"), [(True, 0), (False, 1)])
def test_tf32_is_asked_for_only_where_it_is_allowed(double, device, family, allow_tf32, math_type):
    family.build(Task(conv(allow_tf32=allow_tf32), device), "naive-85", {})
    events = double.events()
    assert (events[f"math type {math_type}"], events[f"math type {1 - math_type}"]) == (1, 0)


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


@pytest.mark.parametrize(("dtype", "old_release"), [("float32", False), ("bfloat16", False), ("bfloat16", True)])
@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weight"])
@pytest.mark.parametrize(
    "fields",
    [
        {"weight": (6, 4, 2, 4), "padding": "same", "layout": "NHWC"},
        {"weight": (4, 6, 3, 3), "transposed": True, "dilation": 3, "output_padding": (2, 1), "padding": (0, 2)},
    ],
)
def test_padding_that_differs_between_the_ends(device, family, rng, fields, direction, dtype):
    task = Task(conv(**fields, direction=direction, dtype=dtype), device)
    assert task.computation.padding != task.computation.padding_after
    for candidate in family.candidates(task):
        check_plan(device, family.build(task, candidate.detail, {}), task.computation, rng, candidate.detail)


def test_threads_take_turns_on_the_handle(double, device, family):
    task = Task(conv(input=(4, 4, 32, 32)), device)
    plan = family.build(task, "gemm-91", {})

    def work(seed):
        check_plan(device, plan, task.computation, np.random.default_rng(seed))
        family.candidates(task)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(32)))
    assert double.events()["refusals"] == 0
