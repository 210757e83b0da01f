import itertools

import pytest

from autotuned.base.errors import BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Task
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import search
from tests.support.families import families_for
from tests.support.plans import check_plan

TRAINING = BatchNormProblem(input=(4, 5, 6, 7), training=True)


@pytest.fixture
def family(device):
    return OPERATOR.families(device)[0]


@pytest.mark.parametrize(
    ("options", "tuned"),
    [
        ({}, 0),
        ({"policy": TuningPolicy.SEARCH}, 1),
        ({"policy": TuningPolicy.SEARCH_DB_UPDATE}, 1),
        ({"exhaustive": True}, 1),
    ],
)
def test_miopen_tunes_during_the_search_and_never_on_the_callers_tensors(double, device, family, rng, options, tuned):
    check_plan(device, family.build(Task(TRAINING, device), "spatial", {}), TRAINING, rng)
    task = Task(TRAINING, device, **options)
    family.heuristics(task)
    assert double.events()["batch norm tuned"] == 0
    plan = family.build(task, family.candidates(task)[0].detail, {})
    events = double.events()
    assert (events["batch norm tuned"], events["policy set to 1"], events["live allocations"]) == (tuned, tuned, 0)
    for _ in range(3):
        check_plan(device, plan, TRAINING, rng)
    events = double.events()
    assert (events["batch norm tuned"], events["miopenSetTuningPolicy"]) == (0, 0)


def test_db_clean_reaches_miopen_once(double, device, family, rng):
    check_plan(device, family.build(Task(TRAINING, device), "spatial", {}), TRAINING, rng)
    plan = family.build(Task(TRAINING, device, policy=TuningPolicy.DB_CLEAN), "spatial", {})
    for _ in range(3):
        check_plan(device, plan, TRAINING, rng)
    events = double.events()
    assert (events["batch norm cleaned"], events["policy set to 5"], events["policy set to 1"]) == (1, 1, 1)


@pytest.mark.parametrize("old_release", [True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_centring_cures_a_variance_taken_in_one_pass(device, dtype):
    problem = BatchNormProblem(input=(4, 16, 6, 7), dtype=dtype, training=True)
    trials = {trial.name: trial.rejected for trial in search(OPERATOR, problem, Task(problem, device)).trials}
    assert "wrong result" in trials["miopen.v1/spatial"]
    assert trials["miopen.v1/spatial-centred"] is None


@pytest.mark.parametrize("old_release", [True])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_channels_last_runs_as_rows_where_miopen_has_no_kernel_for_it(device, family, rng, direction):
    problem = BatchNormProblem(input=(4, 5, 6, 7), layout="NHWC", direction=direction)
    task = Task(problem, device, policy=TuningPolicy.SEARCH)
    spatial, rows = (family.build(task, candidate.detail, {}) for candidate in family.candidates(task))
    with pytest.raises(BackendError, match="NotImplemented"):
        check_plan(device, spatial, problem, rng)
    check_plan(device, rows, problem, rng)


@pytest.mark.parametrize("old_release", [True])
@pytest.mark.parametrize("may_measure", [True, False])
def test_the_interim_choice_is_one_that_miopen_can_run(device, rng, may_measure):
    problem = BatchNormProblem(input=(4, 5, 6, 7), layout="NHWC")
    name, plan = heuristic_plan(
        problem, Task(problem, device, may_measure=may_measure), families_for(problem, device), ()
    )
    assert name == "miopen.v1/rows"
    check_plan(device, plan, problem, rng)


def test_the_two_layouts_share_no_handle(double, device, family):
    for size, layout in itertools.product((6, 7), ("NCHW", "NHWC")):
        family.build(Task(BatchNormProblem(input=(4, 5, size, size), layout=layout), device), "spatial", {})
    assert double.events()["miopenCreateWithStream"] == 2
