"""Our max pooling kernels, and the check that a search puts them to, against PyTorch in float64 on the CPU."""

import dataclasses
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from autotuned.base.dtypes import EPSILON, decode, encode
from autotuned.core.device import host_array
from autotuned.core.plan import Task
from autotuned.devices.registry import get_device
from autotuned.operators.max_pool.cuda import MaxPoolFamily
from autotuned.operators.max_pool.problem import MaxPoolProblem
from autotuned.search.vetting import fault_of
from tests.support.plans import assert_close, built_plans, rounded, run_plan
from tests.support.problems import DTYPES, random_max_pool


def forward(pool, x):
    geometry = pool.window, pool.stride, pool.padding, 1, pool.ceil_mode
    return [result.numpy() for result in F.max_pool2d_with_indices(torch.tensor(x).contiguous(), *geometry)]


def backward(pool, dy, indices):
    planes = torch.zeros(*pool.input, dtype=torch.float64).flatten(2)
    return planes.scatter_add(2, torch.tensor(indices).flatten(2), torch.tensor(dy).flatten(2)).view(pool.input).numpy()


def plans(device, pool):
    return built_plans(MaxPoolFamily(device), Task(pool, device))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cuda_kernels_on_ties_infinities_and_nans(nvidia_gpu, dtype, layout):
    rng = np.random.default_rng([DTYPES.index(dtype), layout == "NHWC"])
    for _ in range(5):
        pool = random_max_pool(rng, dtype=dtype, layout=layout)
        x = rng.choice([-np.inf, -3, -2, -1, 0.5, np.nan], pool.input, p=[0.55, 0.1, 0.1, 0.1, 0.1, 0.05])
        y, indices = forward(pool, x)
        for detail, plan in plans(nvidia_gpu, pool).items():
            got = run_plan(nvidia_gpu, plan, pool, {0: x})
            np.testing.assert_array_equal(got[1], y, f"{detail} on {pool}")
            np.testing.assert_array_equal(got[2], indices, f"{detail} on {pool}")
        pool, dy = dataclasses.replace(pool, direction="backward"), rounded(rng.normal(size=pool.output), dtype)
        tolerance = 4 * EPSILON[dtype] * backward(pool, abs(dy), indices)
        for detail, plan in plans(nvidia_gpu, pool).items():
            got = run_plan(nvidia_gpu, plan, pool, {0: dy, 1: indices})
            assert_close(got[2], backward(pool, dy, indices), tolerance, f"{detail} on {pool}")


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_cuda_kernels_past_two_to_the_31_elements(nvidia_gpu, layout, direction):
    shape = {"input": (130, 64, 512, 512), "window": 3, "stride": 2, "padding": 1}
    pool = MaxPoolProblem(**shape, dtype="bfloat16", layout=layout, direction=direction)
    if nvidia_gpu.free_memory() < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    assert fault_of(pool, nvidia_gpu, next(iter(plans(nvidia_gpu, pool).values()))) is None


def host_plan(pool, spoil=lambda last_result: last_result):
    def run(pointers, workspace, stream, scalars):
        operands = pool.operands
        arrays = [host_array(at, o.dtype, o.shape, o.strides) for at, o in zip(pointers, operands, strict=True)]
        first = decode(arrays[0], pool.dtype).astype(np.float64)
        *others, last = forward(pool, first) if pool.direction == "forward" else [backward(pool, first, arrays[1])]
        for slot, values in enumerate([*others, spoil(last)], 2 - len(others)):
            arrays[slot][...] = encode(values, operands[slot].dtype)

    return types.SimpleNamespace(workspace=0, run=run)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_searchs_check_passes_only_right_results(direction):
    rng, cpu = np.random.default_rng(0), get_device("cpu")
    for _ in range(40):
        pool = random_max_pool(rng, direction=direction)
        assert fault_of(pool, cpu, host_plan(pool)) is None
        assert "wrong result" in fault_of(pool, cpu, host_plan(pool, lambda last: 2 * last + (direction == "forward")))
