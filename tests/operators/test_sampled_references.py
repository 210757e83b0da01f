"""The search's own references: that they are right, pass right kernels, and reject subtly wrong ones."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import autotuned as at
from autotuned.base.dtypes import accumulator, decode, encode
from autotuned.core.device import host_array
from autotuned.core.epilogue import OUT, Epilogue
from autotuned.devices.registry import get_device
from autotuned.operators.conv import reference as conv_reference
from autotuned.operators.conv.convolution import DIRECTIONS, Convolution
from autotuned.operators.matmul.problem import MatmulProblem
from autotuned.search import testbed
from tests.support.families import first_plan
from tests.support.plans import random_case
from tests.support.problems import DTYPES, pick, random_batch_norm, random_convolution, random_epilogue, random_matmul

CPU = get_device("cpu")


def fused_convolution(rng):
    return random_convolution(rng, direction=pick(rng, *DIRECTIONS[:2]), epilogue=random_epilogue(rng))


@pytest.mark.parametrize("draw", [random_convolution, fused_convolution, random_batch_norm, random_matmul])
def test_samples_equal_the_whole_reference_and_reach_both_ends(draw):
    rng = np.random.default_rng(1)
    for _ in range(100):
        computation = draw(rng)
        case = random_case(computation, rng)
        inputs = {slot: lambda *at, values=values: np.asarray(values[at]) for slot, values in case.inputs.items()}
        if isinstance(computation, Convolution):
            samples = [conv_reference.expected(computation, inputs, case.scalars, rng)]
        else:
            samples = list(computation.expected(inputs, case.scalars, rng))
        seen = {slot: np.zeros(values.shape, bool) for slot, (values, _) in case.expected.items()}
        for sample in samples:
            whole = case.expected[sample.slot][0]
            np.testing.assert_allclose(sample.values, whole[sample.indices], atol=1e-10, err_msg=str(computation))
            seen[sample.slot][sample.indices] = True
        assert all(mask.flat[0] and mask.flat[-1] for mask in seen.values())


def right_plan(computation):
    return first_plan(computation, CPU)


def fault(problem, plan):
    """The search's verdict."""
    with testbed.Testbed(problem, CPU, None) as bed:
        bed.reserve_workspace(plan.workspace)
        for check in problem.checks():
            bed.load(check)
            bed.reset(plan)
            bed.runner(plan)()
            if found := bed.fault(plan):
                return found
    return None


def followed_by(computation, change):
    """A right plan, and then `change(tensors by name, scalars)`."""
    plan = right_plan(computation)

    def run(pointers, workspace, stream, scalars):
        plan.run(pointers, workspace, stream, scalars)
        given = zip(computation.operands, pointers, strict=True)
        change({op.name: host_array(at, op.dtype, op.shape, op.strides) for op, at in given if op}, scalars)

    return SimpleNamespace(workspace=plan.workspace, run=run)


@pytest.mark.parametrize("dtype", DTYPES)
def test_right_kernels_pass_at_realistic_sizes(dtype):
    layers = [
        {"input": (1, 512, 7, 7), "weight": (512, 512, 3, 3), "padding": 1},
        {"input": (16, 8, 112, 112), "weight": (8, 1, 3, 3), "padding": 1, "groups": 8, "layout": "NHWC"},
    ]
    norms = [{"input": (32, 4, 112, 112)}, {"input": (32, 8, 56, 56), "layout": "NHWC"}, {"input": (2, 1000)}]
    problems = [
        *(at.ConvProblem(**layer, direction=d, dtype=dtype, allow_tf32=False) for layer in layers for d in DIRECTIONS),
        at.ConvProblem(**layers[0], dtype=dtype, bias=True, side_input=True, scale=2, activation="elu"),
        *(
            at.BatchNormProblem(**norm, direction=direction, training=True, dtype=dtype)
            for norm in norms
            for direction in ("forward", "backward")
        ),
        MatmulProblem(a=(16, 30000), b=(30000, 16), dtype=dtype, bias=True),
    ]
    assert {str(p): found for p in problems if (found := fault(p, right_plan(p.computation)))} == {}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_convolution_whose_taps_are_off_by_one_is_rejected(direction, dtype):
    problem = at.ConvProblem(input=(4, 32, 28, 28), weight=(32, 32, 3, 3), padding=1, direction=direction, dtype=dtype)
    assert "wrong result" in fault(problem, right_plan(dataclasses.replace(problem.computation, padding=(1, 0))))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_weight_gradient_that_misses_the_last_image_is_rejected(dtype):
    problem = at.ConvProblem(input=(64, 8, 14, 14), weight=(8, 8, 3, 3), direction="backward_weight", dtype=dtype)
    assert "wrong result" in fault(problem, right_plan(dataclasses.replace(problem, input=(63, 8, 14, 14)).computation))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_float32_that_is_rounded_like_tf32_passes_only_where_that_is_allowed(direction):
    def coarsen(tensors, scalars):
        tensors["out"][...] = tensors["out"].astype(np.float16)

    problem = at.ConvProblem(input=(4, 32, 14, 14), weight=(32, 32, 3, 3), direction=direction)
    assert problem.operands[OUT].name == "out"
    assert fault(problem, followed_by(problem.computation, coarsen)) is None
    assert fault(dataclasses.replace(problem, allow_tf32=False), followed_by(problem.computation, coarsen))


@pytest.mark.parametrize(
    ("asked", "done"),
    [
        ({"activation": "relu6", "scale": 2}, Epilogue(activation="relu", scaled=True)),
        ({"activation": "relu6"}, Epilogue(activation="relu")),
        ({"activation": "leaky_relu"}, Epilogue(activation="relu")),
        ({"activation": "elu"}, Epilogue(activation="leaky_relu")),
        ({"bias": True}, Epilogue()),
        ({"side_input": True}, Epilogue()),
        ({"scale": 2}, Epilogue()),
    ],
)
def test_the_wrong_epilogue_is_rejected(asked, done):
    problem = at.ConvProblem(input=(4, 16, 14, 14), weight=(16, 16, 3, 3), dtype="bfloat16", **asked)
    assert fault(problem, right_plan(dataclasses.replace(problem.computation, epilogue=done)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_variance_as_the_mean_square_less_the_squared_mean_is_rejected(dtype):
    def naive(tensors, scalars):
        x = decode(tensors["x"], dtype)
        variance = np.square(x).mean((0, 2, 3)) - np.square(x.mean((0, 2, 3)))
        tensors["inv_std"][:] = encode((variance + scalars[1]) ** -0.5, accumulator(dtype))

    problem = at.BatchNormProblem(input=(8, 16, 28, 28), training=True, dtype=dtype)
    assert "inv_std" in fault(problem, followed_by(problem, naive))


def test_a_biased_running_variance_is_rejected():
    def biased(tensors, scalars):
        tensors["running_var"] -= scalars[0] * tensors["x"].var((0, 2, 3), np.float64) / (problem.reduction_length - 1)

    problem = at.BatchNormProblem(input=(8, 16, 14, 14), training=True)
    assert "running_var" in fault(problem, followed_by(problem, biased))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_backward_pass_of_inference_is_rejected_for_training(dtype):
    problem = at.BatchNormProblem(input=(8, 16, 28, 28), direction="backward", dtype=dtype)
    assert "dx" in fault(problem, right_plan(dataclasses.replace(problem, training=False)))
