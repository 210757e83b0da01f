import dataclasses
import math

import pytest

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError
from autotuned.core.plan import Task
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem
from autotuned.operators.conv.rewrites import split
from tests.support.families import all_families
from tests.support.offers import first_built
from tests.support.plans import check_plan
from tests.support.problems import pick, random_convolution


@pytest.fixture
def family(device):
    return next(family for family in all_families(device) if isinstance(family, split.BatchSplit))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_slices_give_the_whole(device, family, rng, monkeypatch, direction):
    for _ in range(12 if device.name == "cpu" else 2):
        conv, batch = random_convolution(rng, direction=direction, dtype=pick(rng, "float32", "float64")), 19
        conv = dataclasses.replace(conv, x=(batch, *conv.x[1:]), y=(batch, *conv.y[1:]))
        image = max(math.prod(conv.x[1:]), math.prod(conv.y[1:])) * ITEMSIZE[conv.dtype]
        monkeypatch.setattr(split, "_HUGE_BYTES", pick(rng, 9, 12, 19) * image)
        task = Task(conv, device)
        detail, plan = first_built(family, task, family.heuristics(task))
        check_plan(device, plan, conv, rng, detail)


def test_a_huge_tensor_has_a_guess_whose_slices_are_not(device, family):
    conv = ConvProblem(input=(64, 128, 513, 513), weight=(128, 128, 3, 3), stride=2, dtype="bfloat16").computation
    guess = next(iter(family.heuristics(Task(conv, device))))
    assert guess.detail.startswith("n22/")
    assert "/rest/" in guess.detail


def test_a_rewrite_over_the_workspace_limit_is_offered_in_slices(device, family, rng):
    conv = ConvProblem(input=(16, 3, 64, 64), weight=(256, 3, 8, 8), stride=8, layout="NHWC").computation
    assert not list(family.candidates(Task(conv, device)))
    task = Task(conv, device, workspace_limit=math.prod(conv.x) * 4 // 2)
    offered = [candidate.detail for candidate in family.candidates(task) if "/patches.v1/" in candidate.detail]
    plan = min((family.build(task, detail, {}) for detail in offered), key=lambda plan: plan.workspace)
    assert plan.workspace <= task.workspace_limit
    check_plan(device, plan, conv, rng)


@pytest.mark.parametrize("detail", ["", "n0/a/b", "n8/a/b", "n3/a/b", "n4/a/b/rest/a/b"])
def test_a_split_that_does_not_fit_the_batch_is_refused(device, family, detail):
    conv = ConvProblem(input=(8, 4, 8), weight=(4, 4, 3)).computation
    with pytest.raises(BackendError, match="split"):
        family.build(Task(conv, device), detail, {})
