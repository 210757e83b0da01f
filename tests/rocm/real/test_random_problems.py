"""What a job runs, before a search and after it, on seeded random problems. MIOPEN_ROUNDS multiplies their number."""

import os
from dataclasses import replace

import pytest

from autotuned.cache.record import Stored
from autotuned.core.epilogue import ACTIVATIONS
from autotuned.core.families import build_named
from autotuned.core.plan import Task
from autotuned.operators import batch_norm, conv
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem
from autotuned.search.choice import rank
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import search
from tests.support.plans import check_plan
from tests.support.problems import DTYPES, pick, random_batch_norm, random_convolution

rounds = pytest.mark.parametrize("seed", range(int(os.environ.get("MIOPEN_ROUNDS", "1"))))
both_layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
# On either side of each size at which MIOpen changes batch norm's kernel.
PLANES = (49, 61, 169, 199, 255, 511, 513, 784, 1023, 1025, 1225, 1444, 4095, 4096, 4097, 4225)


def check_untuned_and_tuned(operator, problem, device, rng):
    task, families = Task(problem.computation, device), operator.families_for(problem, device)
    name, plan = heuristic_plan(problem, task, families, ())
    check_plan(device, plan, problem.computation, rng, name)
    record = search(operator, problem, task)
    assert rank(Stored(record)), f"{problem}: {[(trial.name, trial.rejected) for trial in record.trials]}"
    winner = rank(Stored(record))[0].name
    check_plan(device, build_named(families, task, winner, record.artifacts), problem.computation, rng, winner)


def random_problem(rng, layout):
    drawn = random_convolution(rng, dtype=pick(rng, *DTYPES[:3]), direction=pick(rng, *DIRECTIONS))
    fields = {name: getattr(drawn, name) for name in ("direction", "stride", "dilation", "groups", "dtype")}
    padding = tuple(map(max, drawn.padding, drawn.padding_after))
    if set(drawn.stride) == {1} and rng.random() < 0.3:
        padding = "same"  # With an even filter it differs between an axis's ends, which MIOpen can't say.
    if drawn.direction == "forward" and rng.random() < 0.3:
        fields |= {"bias": pick(rng, False, True), "activation": pick(rng, None, *ACTIVATIONS)}
    return ConvProblem(input=drawn.x, weight=drawn.w, padding=padding, layout=layout, allow_tf32=False, **fields)


@rounds
@both_layouts
def test_a_hundred_convolutions(device, rng, layout, seed):
    for _ in range(100):
        check_untuned_and_tuned(conv.OPERATOR, random_problem(rng, layout), device, rng)


@rounds
@both_layouts
def test_twenty_batch_norms(device, rng, layout, seed):
    for index in range(20):
        problem = random_batch_norm(rng, dtype=pick(rng, *DTYPES[:3]), layout=layout)
        if index % 4:
            problem = replace(problem, input=(pick(rng, 1, 2, 5, 8, 33), pick(rng, 1, 2, 3), pick(rng, *PLANES)))
        check_untuned_and_tuned(batch_norm.OPERATOR, problem, device, rng)
