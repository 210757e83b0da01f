"""The public batch norm against the reference and PyTorch, with every kind of tensor."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autotuned as at
from autotuned.base.dtypes import accumulator
from tests.support import reference
from tests.support.kinds import ARRANGEMENTS
from tests.support.plans import random_case
from tests.support.problems import pick, random_batch_norm


@pytest.mark.parametrize("training", [False, True])
def test_the_reference_is_pytorchs_batch_norm(rng, training):
    x, dy = rng.normal(size=(2, 3, 4, 5, 6))
    vectors = rng.uniform(0.5, 2, (4, 4))
    tensors = [torch.tensor(values, requires_grad=slot in (0, 3, 4)) for slot, values in enumerate((x, *vectors))]
    y = F.batch_norm(*tensors, training, 0.3, 0.01)
    y.backward(torch.from_numpy(dy))
    results = reference.batch_norm(x, *vectors, training=training, momentum=0.3, eps=0.01)
    results |= reference.batch_norm_backward(dy, x, results["mean"], results["inv_std"], vectors[2], training=training)
    wanted = {"y": y.detach(), "dx": tensors[0].grad, "dweight": tensors[3].grad, "dbias": tensors[4].grad}
    for name, values in (
        wanted | ({"running_mean": tensors[1], "running_var": tensors[2]} if training else {})
    ).items():
        np.testing.assert_allclose(results[name], values, atol=1e-12)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_batch_norm(kind, rng, direction, training):
    for _ in range(25 if kind.device == "cpu" else 3):
        problem = random_batch_norm(rng, direction=direction, training=training, dtype=pick(rng, *kind.dtypes))
        case, operands = random_case(problem, rng), problem.operands
        tensors = {
            slot: kind.make(values, operands[slot].dtype, pick(rng, *ARRANGEMENTS))
            for slot, values in case.inputs.items()
        }
        arguments, (momentum, eps) = map(tensors.get, range(5)), case.scalars
        if direction == "forward":
            results = at.batch_norm(*arguments, training=training, momentum=momentum, eps=eps)
        else:
            results = at.batch_norm_backward(*arguments, training=training, eps=eps)
        after = {
            slot: kind.values(tensor, operands[slot].dtype)
            for slot, tensor in (tensors | dict(enumerate(results, 5))).items()
        }
        case.check(after, f"{problem} {at.choices()}")
        for slot in case.inputs.keys() - case.expected.keys():
            np.testing.assert_array_equal(after[slot], case.inputs[slot])


def test_16_bit_data_may_have_16_bit_parameters(kind, rng):
    x = kind.make(rng.normal(3, 1, (8, 4, 5)), "float16")
    vectors = [kind.make(np.full(4, value), "float16") for value in (0, 1, 2, 0.5)]
    y, mean, _ = at.batch_norm(x, *vectors, training=True, momentum=0.5)
    np.testing.assert_allclose(kind.values(y, "float16").mean((0, 2)), 0.5, atol=0.01)
    np.testing.assert_allclose(2 * kind.values(vectors[0], "float16"), kind.values(mean, accumulator("float16")), 2e-3)


@pytest.mark.parametrize("arrangement", ["first", "last"])
def test_a_constant_channel_and_a_nan_channel_leave_the_others_alone(kind, rng, arrangement):
    x = rng.normal(size=(4, 8, 9, 9))
    x[:, 0], x[2, 1, 3, 3] = 1000, np.nan
    y, _, inv_std = at.batch_norm(kind.make(x, arrangement=arrangement), None, None, training=True, eps=0.01)
    wanted = reference.batch_norm(x, training=True, eps=0.01)
    np.testing.assert_allclose(kind.values(y, "float32"), wanted["y"], atol=0.01)
    np.testing.assert_allclose(kind.values(inv_std, "float32"), wanted["inv_std"], rtol=1e-3)


def test_an_empty_batch_leaves_the_running_statistics(kind):
    x, running = kind.make(np.ones((0, 3, 4))), [kind.make(np.full(3, 2.0)) for _ in range(2)]
    y, mean, inv_std = at.batch_norm(x, *running, training=True)
    dx, *sums = at.batch_norm_backward(y, x, None, mean, inv_std)
    assert y.shape == dx.shape == x.shape
    assert [kind.values(vector, "float32").tolist() for vector in (*running, *sums)] == [[2] * 3] * 2 + [[0] * 3] * 2
