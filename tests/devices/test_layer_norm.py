"""Our layer norm kernels, and the check that a search puts them to, against PyTorch in float64 on the CPU."""

import dataclasses
import types

import pytest
import torch

from autotuned.base.dtypes import EPSILON, accumulator, decode, encode
from autotuned.base.errors import ArgumentError
from autotuned.core.device import host_array
from autotuned.core.plan import Task
from autotuned.devices.registry import get_device
from autotuned.operators.layer_norm.cuda import LayerNormFamily
from autotuned.operators.layer_norm.problem import LayerNormProblem
from autotuned.search.vetting import fault_of
from tests.support.plans import assert_close, built_plans, rounded, run_plan
from tests.support.problems import DTYPES

# Rows for part of a warp, for several warps and for a whole block; with vectors and without.
SHAPES = [(5, 1), (131, 7), (300, 96), (37, 200), (19, 333), (70, 1544), (3, 12288), (2, 12287)]


def results(norm, inputs, eps=0.0):
    """By slot."""
    given = {norm.operands[slot].name: torch.tensor(values) for slot, values in inputs.items()}
    x, weight = given["x"], given.get("weight", torch.ones(norm.width, dtype=torch.float64))
    if norm.direction == "forward":
        outputs = torch.native_layer_norm(x, [norm.width], weight, given.get("bias"), eps)
    else:
        saved, mask = (given["mean"], given["inv_std"]), [True, *[norm.parameter_gradients] * 2]
        outputs = torch.ops.aten.native_layer_norm_backward(given["dy"], x, [norm.width], *saved, weight, weight, mask)
    written = [slot for slot, operand in enumerate(norm.operands) if operand and operand.access == "write"]
    return {slot: output.numpy() for slot, output in zip(written, outputs, strict=False)}


def check_kernels(device, norm, rng, centre=0.5):
    centres = {"x": centre, "mean": centre, "inv_std": 1.0}
    inputs = {
        slot: rounded(rng.normal(centres.get(operand.name, 0), 0.5, operand.shape), operand.dtype)
        for slot, operand in enumerate(norm.operands)
        if operand and operand.access == "read"
    }
    wanted, unit = results(norm, inputs, 0.1), EPSILON[accumulator(norm.dtype)] * (64 + 16 * centre)
    for detail, plan in built_plans(LayerNormFamily(device), Task(norm, device)).items():
        got = run_plan(device, plan, norm, inputs, (0.1,))
        for slot, values in wanted.items():
            operand = norm.operands[slot]
            terms = norm.rows if operand.name in ("dweight", "dbias") else 1
            tolerance = EPSILON[operand.dtype] * abs(values) + unit * terms + 2.0**-24 * (norm.dtype == "float16")
            assert_close(got[slot], values, tolerance, f"{operand.name} of {detail} on {norm}")


def random_norm(rng, shape, **fields):
    present = {name: rng.random() < 0.7 for name in ("weight", "bias", "parameter_gradients")}
    return LayerNormProblem(input=shape, **present, **fields)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cuda_kernels_on_every_kind_of_row(nvidia_gpu, rng, dtype, direction):
    for shape in SHAPES:
        check_kernels(nvidia_gpu, random_norm(rng, shape, dtype=dtype, direction=direction), rng)


def test_cuda_blocks_that_sum_many_rows_each(nvidia_gpu, rng):
    norm = LayerNormProblem(input=(601 * nvidia_gpu.processors, 40), direction="backward")
    check_kernels(nvidia_gpu, norm, rng)


def test_cuda_variance_is_right_under_a_large_mean(nvidia_gpu, rng):
    check_kernels(nvidia_gpu, LayerNormProblem(input=(9, 768)), rng, centre=1000.0)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_cuda_kernels_past_two_to_the_31_elements(nvidia_gpu, direction):
    norm = LayerNormProblem(input=(2**21 + 77, 1024), dtype="float16", direction=direction)
    if nvidia_gpu.free_memory() < 16e9:
        pytest.skip("needs 16 GB of GPU memory")
    plans = built_plans(LayerNormFamily(nvidia_gpu), Task(norm, nvidia_gpu))
    assert fault_of(norm, nvidia_gpu, next(iter(plans.values()))) is None


def host_plan(norm, spoiled=None):
    def run(pointers, workspace, stream, scalars):
        operands = {slot: operand for slot, operand in enumerate(norm.operands) if operand}
        arrays = {slot: host_array(pointers[slot], o.dtype, o.shape, o.strides) for slot, o in operands.items()}
        read = {slot: decode(arrays[slot], o.dtype).astype(float) for slot, o in operands.items() if o.access == "read"}
        for slot, values in results(norm, read, *scalars).items():
            arrays[slot][...] = encode(values * (1.05 if slot == spoiled else 1), operands[slot].dtype)

    return types.SimpleNamespace(workspace=0, run=run)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_searchs_check_passes_only_right_results(rng, dtype, direction):
    cpu = get_device("cpu")
    for shape in [*SHAPES[1:], (300_000, 4)]:
        norm = random_norm(rng, shape, dtype=dtype, direction=direction)
        assert fault_of(norm, cpu, host_plan(norm)) is None
        for slot, operand in enumerate(norm.operands):
            if operand and operand.access == "write":
                assert f"wrong result: {operand.name} " in fault_of(norm, cpu, host_plan(norm, slot))


def test_every_width_up_to_the_limit_has_a_kernel():
    device = types.SimpleNamespace(modules=types.SimpleNamespace(is_loaded=lambda source: False))
    for width in [*range(1, 130), *range(130, 12288, 53), 12287, 12288]:
        for dtype in DTYPES:
            assert LayerNormFamily(device).candidates(Task(LayerNormProblem(input=(2, width), dtype=dtype), device))
    with pytest.raises(ArgumentError, match="limit of 12288"):
        LayerNormProblem(input=(2, 12289))


def test_shapes_with_the_same_rows_share_a_key():
    norm = LayerNormProblem(input=(6, 20))
    assert norm.stored_fields() == dataclasses.replace(norm, input=(2, 3, 4, 5), axes=2).stored_fields()
    assert norm.stored_fields() != dataclasses.replace(norm, input=(2, 3, 4, 5)).stored_fields()
