import itertools
from dataclasses import replace

import pytest

from autotuned.base.policy import TuningPolicy
from autotuned.core.plan import Task
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.search.heuristic import heuristic_plan
from tests.support.families import families_for
from tests.support.plans import check_plan

TRAINING = BatchNormProblem(input=(4, 5, 6, 6), training=True)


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
    plan = family.build(task, family.candidates(task)[1].detail, {})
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
def test_an_old_release_is_not_given_bfloat16(family):
    assert family.serves(replace(TRAINING, dtype="float16"))
    assert not family.serves(replace(TRAINING, dtype="bfloat16"))


@pytest.mark.parametrize("old_release", [True])
@pytest.mark.parametrize("may_measure", [True, False])
def test_the_interim_choice_is_one_that_miopen_can_run(device, rng, may_measure):
    problem = replace(TRAINING, layout="NHWC")
    name, plan = heuristic_plan(
        problem, Task(problem, device, may_measure=may_measure), families_for(problem, device), ()
    )
    assert name == "miopen.v1/rows-centred"
    check_plan(device, plan, problem, rng)


def test_the_two_layouts_share_no_handle(double, device, family):
    for size, layout in itertools.product((6, 7), ("NCHW", "NHWC")):
        family.build(
            Task(BatchNormProblem(input=(4, 5, size, size), layout=layout, training=True), device), "spatial", {}
        )
    assert double.events()["miopenCreateWithStream"] == 2
