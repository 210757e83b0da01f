"""Our kernel for 1x1 convolutions with channels first."""

import dataclasses
import types

import pytest

import autotuned as at
from autotuned.core.plan import Task
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.planar.family import PlanarFamily
from autotuned.search.vetting import fault_of
from tests.support.plans import built_plans, random_case, run_plan

# One for each width of the pieces in which planes move.
PLANES = {"odd": (7, 5), "even": (3, 2, 5), "fours": (14, 14), "aligned": (24,)}


@pytest.fixture
def hopper(nvidia_gpu):
    if nvidia_gpu.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    return nvidia_gpu


def pointwise(images, channels, plane, filters, **fields):
    weight = (filters, channels, *[1] * len(plane))
    return at.ConvProblem(input=(images, channels, *plane), weight=weight, **{"dtype": "bfloat16"} | fields)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("plane", PLANES)
def test_cuda_tilings_with_ragged_edges(hopper, rng, plane, direction):
    dtype, seen = ("float16", "bfloat16")[rng.integers(2)], set()
    for images, channels, filters in [(1, 8, 1), (9, 264, 67), (2, 72, 530), (7, 520, 131)]:
        conv = pointwise(images, channels, PLANES[plane], filters, direction=direction, dtype=dtype).computation
        case = random_case(conv, rng)
        for detail, plan in built_plans(PlanarFamily(hopper), Task(conv, hopper, exhaustive=True)).items():
            case.check(run_plan(hopper, plan, conv, case.inputs), f"{detail} on {conv}")
            seen.add(bool(plan.workspace))
    assert seen == {False, direction == "backward_weight"}, "its sums were whole, and in parts"


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_cuda_tilings_past_two_to_the_31_elements(hopper, direction):
    problem = pointwise(700, 64, (223, 222), 64, direction=direction)
    if hopper.free_memory() < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    plans = built_plans(PlanarFamily(hopper), Task(problem.computation, hopper))
    assert fault_of(problem, hopper, next(iter(plans.values()))) is None


def offered(problem, architecture="sm_90"):
    modules = types.SimpleNamespace(is_loaded=lambda source: False)
    device = types.SimpleNamespace(architecture=architecture, processors=132, modules=modules)
    family = PlanarFamily(device)
    return family.serves(problem.computation) and family.candidates(Task(problem.computation, device))


def test_aligned_planes_are_left_to_the_vendor_but_for_large_weight_gradients():
    assert not offered(pointwise(32, 128, (28, 28), 512))
    assert not offered(pointwise(32, 16, (56, 56), 64, direction="backward_weight"))
    assert offered(pointwise(32, 128, (28, 28), 512, direction="backward_weight"))


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 2},
        {"padding": 1},
        {"layout": "NHWC"},
        {"dtype": "float32"},
        {"bias": True},
        {"weight": (256, 32, 1, 1), "groups": 2},
        {"weight": (256, 64, 3, 3), "padding": 1},
        {"input": (32, 60, 14, 14), "weight": (256, 60, 1, 1)},
    ],
    ids=str,
)
def test_nothing_is_offered_that_the_kernel_cannot_compute(change):
    problem = pointwise(32, 64, (14, 14), 256)
    assert offered(problem)
    assert not offered(problem, "sm_100")
    assert not offered(dataclasses.replace(problem, **change))
