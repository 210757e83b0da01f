"""Which rewrites offer themselves for which layers, and that what they offer is right."""

import dataclasses
import itertools

import pytest

from autotuned.core.plan import Task
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem
from autotuned.operators.conv.rewrites.recipe import Rewrite
from autotuned.search.search import search
from tests.support.families import all_families
from tests.support.offers import first_built
from tests.support.plans import check_plan


def layer(x, w, layout="NHWC", **options):
    return ConvProblem(input=x, weight=w, layout=layout, dtype="bfloat16", **options)


def rewrites(device):
    return {family.name.partition(".")[0]: family for family in all_families(device) if isinstance(family, Rewrite)}


LAYERS = {
    "pointwise": layer((3, 64, 20, 20), (72, 64, 1, 1), "NCHW"),
    "patches": layer((4, 3, 112, 112), (96, 3, 14, 14), "NCHW", stride=14),
    "im2col": layer((2, 3, 180, 200), (8, 3, 3, 3), padding=1),
    "space_to_depth": layer((2, 3, 62, 64), (64, 3, 7, 7), stride=2, padding=3),
    "joined": layer((2, 24, 48, 50), (24, 24, 3, 3), padding=1),
    "merged": layer((4, 64, 24, 24), (64, 8, 3, 3), padding=1, groups=8),
    "padded_groups": layer((4, 72, 14, 14), (72, 24, 3, 3), padding=1, groups=3),
    "padded": layer((2, 35, 17, 17), (67, 35, 3, 3), padding=1),
    "layout": layer((2, 40, 15, 16), (72, 40, 3, 3), "NCHW", padding=1),
}


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_rewrite_offers_right_candidates_for_its_kind_of_layer(device, rng, name, direction):
    conv = dataclasses.replace(LAYERS[name], direction=direction).computation
    # A CPU is offered some of them only in an exhaustive search.
    family, task = rewrites(device)[name], Task(conv, device, exhaustive=device.name == "cpu")
    offered = list(family.candidates(task))
    assert len({candidate.detail for candidate in offered}) == len(offered) > 0
    for _, of_one_form in itertools.groupby(offered, lambda candidate: candidate.detail.partition("/")[0]):
        detail, plan = first_built(family, task, of_one_form)
        check_plan(device, plan, conv, rng, detail)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "problem",
    [
        layer((64, 64, 56, 56), (64, 64, 3, 3), padding=1),
        layer((64, 512, 14, 14), (512, 512, 3, 3), padding=1, stride=2),
        layer((64, 96, 56, 56), (96, 1, 3, 3), "NCHW", padding=1, groups=96),
        layer((1, 3, 16, 16), (8, 3, 4, 4), stride=2),
    ],
    ids=str,
)
def test_ordinary_and_tiny_layers_pay_for_no_rewrite(device, problem, direction):
    conv = dataclasses.replace(problem, direction=direction).computation
    assert not [form for family in rewrites(device).values() for form in family.forms(conv)]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("direction", DIRECTIONS[:2])
def test_a_1x1_convolution_needs_no_copy(device, layout, direction):
    conv = layer((8, 64, 28, 28), (256, 64, 1, 1), layout, direction=direction).computation
    family = rewrites(device)["pointwise"]
    assert [family.recipe(conv, form).passes for form in family.forms(conv)] == [[]]


@pytest.mark.parametrize(
    ("problem", "families"),
    [
        (layer((4, 3, 64, 64), (256, 3, 8, 8), "NCHW", stride=8, bias=True), ["patches.v1", "unfused.v1/patches.v1"]),
        (
            layer((4, 64, 24, 24), (64, 32, 2, 2), stride=2, transposed=True, bias=True, activation="relu"),
            ["unfused.v1/patches.v1"],
        ),
    ],
    ids=["bias", "transposed"],
)
def test_a_search_times_rewrites_of_a_layer_with_an_epilogue(device, problem, families):
    trials = search(OPERATOR, problem, Task(problem.computation, device)).trials
    for family in families:
        assert any(trial.name.startswith(f"{family}/") and not trial.rejected for trial in trials)
