"""A product with its rows padded, against the float64 reference."""

import itertools

import pytest

from autotuned.core.families import first_heuristic
from autotuned.core.plan import Task
from autotuned.operators import matmul
from autotuned.operators.elementwise.cuda import ElementwiseFamily
from autotuned.operators.matmul.padded import PaddedFamily, _padded
from autotuned.operators.matmul.problem import MatmulProblem
from tests.support.emulated_gpu import emulated_gpu
from tests.support.plans import check_plan
from tests.support.problems import pick


@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_any_of_its_sizes_may_be_odd(device, rng, transpose_a, transpose_b):
    inner = [*matmul.OPERATOR.families(device), *device.passes]
    inner.append(ElementwiseFamily(emulated_gpu() if device.name == "cpu" else device))
    for m, n, k in itertools.product((16, 21), (24, 13), (32, 9)):
        batch = pick(rng, (), (), (3,))
        options = {"transpose_a": transpose_a, "transpose_b": transpose_b, "bias": pick(rng, False, True)}
        problem = MatmulProblem(a=(*batch, m, k), b=(*batch, k, n), dtype="bfloat16", **options)
        padded = _padded(problem)
        assert all(stride % 8 == 0 or stride == 1 for each in padded.operands if each for stride in each.strides)
        core = first_heuristic(inner, Task(padded, device)).detail
        check_plan(device, PaddedFamily(inner).build(Task(problem, device), core, {}), problem, rng)
