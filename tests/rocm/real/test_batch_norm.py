"""Where the real MIOpen goes wrong."""

import numpy as np
import pytest

from autotuned.base.errors import ArgumentError, BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import Stored
from autotuned.core.families import build_named
from autotuned.core.plan import Task
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm.miopen import BatchNormPlan, Form
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.search.choice import rank
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import search
from tests.support.plans import check_plan, run_plan


def untuned(problem, device, **options):
    return heuristic_plan(problem, Task(problem, device, **options), OPERATOR.families(device), ())[1]


def tuned(problem, device, **options):
    task = Task(problem, device, **options)
    return build_named(OPERATOR.families(device), task, rank(Stored(search(OPERATOR, problem, task)))[0].name, {})


def miopens_own(problem, device):
    context = device.miopen.context(Task(problem, device), apart=problem.channels_last)
    return BatchNormPlan(context, problem, Form("spatial", centred=False), TuningPolicy.NONE)


@pytest.mark.parametrize(
    "fields",
    [
        {"input": (8, 4, 35, 35), "direction": "backward"},
        {"input": (8, 4, 35, 35), "direction": "backward", "training": False, "weight": False},
        {"input": (32, 3, 23, 23), "direction": "backward", "dtype": "bfloat16"},
        {"input": (8, 3, 13, 13), "direction": "backward", "dtype": "float16"},
        {"input": (3, 2, 65, 65), "training": True},
        {"input": (3, 2, 4097, 1), "training": True, "dtype": "float16"},
    ],
    ids=str,
)
def test_odd_planes_are_right_though_miopen_reads_into_the_next_channel(device, rng, fields):
    problem = BatchNormProblem(**fields)
    with pytest.raises(AssertionError, match="wrong"):
        check_plan(device, miopens_own(problem, device), problem, rng)
    for plan in (untuned(problem, device), untuned(problem, device, may_measure=False), tuned(problem, device)):
        check_plan(device, plan, problem, rng)


@pytest.mark.parametrize(("layout", "size"), [("NCHW", 28), ("NHWC", 14)])
@pytest.mark.parametrize(("dtype", "most"), [("float32", 2), ("float16", 1), ("bfloat16", 1)])
def test_training_takes_at_most_twice_miopens_own_launches(hip, device, rng, dtype, most, layout, size):
    problem = BatchNormProblem(input=(8, 4, size, size), training=True, dtype=dtype, layout=layout, bias=False)

    def launches(plan):
        pointers = [device.allocate(operand.nbytes) if operand else 0 for operand in problem.operands]
        workspace = device.allocate(plan.workspace)
        hip.events()
        plan.run(pointers, workspace, 0, problem.scalars)
        for address in filter(None, (*pointers, workspace)):
            device.free(address)
        return hip.events()["launches"]

    own = launches(miopens_own(problem, device))
    for plan in (untuned(problem, device), tuned(problem, device)):
        assert 0 < launches(plan) <= most * own
        check_plan(device, plan, problem, rng, mean=1000 if dtype == "float32" else 8)


@pytest.mark.parametrize("fields", [{"input": (8, 4, 28, 28), "training": True}, {"input": (8, 4, 6, 6)}], ids=str)
def test_channels_last_runs_where_miopen_has_no_kernel_for_it(device, rng, fields):
    problem = BatchNormProblem(layout="NHWC", **fields)
    with pytest.raises(BackendError, match="could not run batch norm"):
        check_plan(device, miopens_own(problem, device), problem, rng)
    for plan in (untuned(problem, device), tuned(problem, device)):
        check_plan(device, plan, problem, rng)


def test_miopens_own_variance_fails_at_a_large_mean_and_runs_only_where_no_copy_fits(device, rng):
    problem = BatchNormProblem(input=(8, 4, 28, 28), training=True)
    trials = {trial.name: trial.rejected for trial in search(OPERATOR, problem, Task(problem, device)).trials}
    assert "wrong result" in trials["miopen.v1/spatial"]
    for plan in (untuned(problem, device, workspace_limit=0), tuned(problem, device, workspace_limit=0)):
        assert plan.workspace == 0
        check_plan(device, plan, problem, rng)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_constant_channel_gives_the_bias_or_an_error_that_names_eps(device, dtype):
    problem = BatchNormProblem(input=(4, 3, 6, 6), training=True, dtype=dtype, weight=False, running_stats=False)
    plan, inputs = untuned(problem, device), {0: np.full(problem.input, 1.75), 4: np.full(3, 0.5)}
    np.testing.assert_allclose(run_plan(device, plan, problem, inputs, (0.1, 1e-5))[5], 0.5, atol=1e-3)
    for eps in (0.0, 1e-50):
        with pytest.raises(ArgumentError, match=f"eps is {eps}"):
            run_plan(device, plan, problem, inputs, (0.1, eps))
