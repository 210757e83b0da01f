"""Where the real MIOpen needs care."""

import pytest

from autotuned.core.plan import Task
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem
from autotuned.search.heuristic import heuristic_plan
from tests.support.plans import check_plan


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_3d_filter_whose_strides_hide_its_layout_has_a_kernel(device, rng, direction):
    layer = {"input": (2, 24, 8, 6, 6), "weight": (24, 1, 5, 1, 1), "padding": (2, 0, 0), "groups": 24}
    problem = ConvProblem(**layer, layout="NHWC", direction=direction, allow_tf32=False)
    _, plan = heuristic_plan(problem, Task(problem.computation, device), OPERATOR.families(device), ())
    check_plan(device, plan, problem.computation, rng)
