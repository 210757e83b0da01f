"""Our own batch norm, epilogue and direct kernels, on shapes that reach each of their paths."""

import copy
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from autotuned.base.dtypes import decode
from autotuned.core.epilogue import ACTIVATIONS, OUT, Epilogue, Finish
from autotuned.core.plan import Task
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.kernels.finish import FinishFamily
from autotuned.operators.batch_norm.cuda import BatchNormFamily
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.batch_norm.tiling import is_hopeless, tilings
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.direct import DirectFamily
from tests.support import reference
from tests.support.plans import POISON, assert_close, built_plans, check_plan, random_case, rounded, run_plan
from tests.support.problems import DTYPES, random_batch_norm, random_convolution, random_epilogue

BATCH_NORM_SHAPES = {
    "aligned rows": ((9, 24, 29, 31), "NHWC"),
    "a short last tile": ((5, 296, 11, 13), "NHWC"),
    "tiles in turns, the last with idle blocks": ((6, 136, 23, 19), "NHWC"),
    "folded rows": ((8, 3, 61, 67), "NHWC"),
    "rows that cannot be folded": ((3, 67, 19, 21), "NHWC"),
    "two dimensions": ((70, 1032), "NC"),
    "aligned planes": ((21, 2, 56, 72), "NCHW"),
    "many aligned planes": ((70, 7, 16, 32), "NCHW"),
    "odd planes": ((23, 3, 3, 35, 37), "NCDHW"),
    "small planes in groups": ((170, 24, 7, 7), "NCHW"),
    "small planes, unaligned rows": ((190, 7, 3), "NCW"),
}


@pytest.fixture(scope="module")
def device(nvidia_gpu):
    # Compiling is most of these tests' time, so it is done on threads first.
    shapes = [(2, 8), (3, 1), (2, 1, 1024)]
    problems = [BatchNormProblem(input=shape, dtype=dtype) for shape in shapes for dtype in DTYPES]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda problem: plans(BatchNormFamily, nvidia_gpu, problem), problems))
    return nvidia_gpu


@pytest.fixture(scope="module")
def small_device(device):
    """Planned for as if it were small, so that tensors quick to check loop and overflow its shared memory."""
    small = copy.copy(device)
    small.modules, small.processors, small.l2_bytes = device.modules, 4, 512 * 1024
    small.most_shared_bytes = min(device.most_shared_bytes, 160 * 1024)
    return small


def plans(family, device, computation):
    return built_plans(family(device), Task(computation, device))


def check_batch_norm(device, problem, rng, **options):
    case = random_case(problem, rng, **options)
    for detail, plan in plans(BatchNormFamily, device, problem).items():
        case.check(run_plan(device, plan, problem, case.inputs, case.scalars), f"{detail} on {problem}")


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("name", BATCH_NORM_SHAPES)
def test_batch_norm_paths(small_device, name, direction):
    shape, layout = BATCH_NORM_SHAPES[name]
    rng = np.random.default_rng(shape)
    for dtype, training in [("bfloat16", True), ("float32", True), ("bfloat16", False)]:
        problem = BatchNormProblem(input=shape, layout=layout, dtype=dtype, direction=direction, training=training)
        check_batch_norm(small_device, problem, rng, mean=1000 if dtype == "float32" else 0.5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_batch_norm_on_random_problems(device, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(25):
        check_batch_norm(device, random_batch_norm(rng, dtype=dtype), rng)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_batch_norm_spread_over_the_whole_device(device, layout):
    problem = BatchNormProblem(input=(32, 8, 56, 56), layout=layout, dtype="bfloat16", training=True)
    check_batch_norm(device, problem, np.random.default_rng(0))


def test_batch_norm_gives_the_same_bits_from_graphs_on_two_streams(device):
    problem = BatchNormProblem(
        input=(32, 512, 28, 28), layout="NHWC", dtype="bfloat16", running_stats=False, training=True
    )
    plan = next(plan for plan in plans(BatchNormFamily, device, problem).values() if plan.workspace)
    lanes = []
    for _ in range(2):
        torch.manual_seed(0)
        tensors = [o and torch.randn(o.size, dtype=getattr(torch, o.dtype), device="cuda") for o in problem.operands]
        pointers = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        workspace = torch.empty(plan.workspace, dtype=torch.uint8, device="cuda")
        plan.run(pointers, workspace.data_ptr(), 0, problem.scalars)
        expected, graph, stream = tensors[5].clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        tensors[5].zero_()
        with torch.cuda.graph(graph, stream=stream):
            plan.run(pointers, workspace.data_ptr(), stream.cuda_stream, problem.scalars)
        lanes.append((graph, stream, tensors, workspace))
    for graph, stream, *_ in lanes * 5:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    assert all(torch.equal(tensors[5], expected) for _, _, tensors, _ in lanes)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_statistics_survive_an_outlier_and_a_constant_channel(small_device, layout):
    problem = BatchNormProblem(
        input=(16, 4, 64, 64), layout=layout, training=True, weight=False, bias=False, running_stats=False
    )
    x = rounded(np.random.default_rng(0).normal(100, 0.1, problem.input), "float32")
    x[0, 0, 0, 0], x[:, 1] = -3e4, x[0, 1, 0, 0]
    expected = reference.batch_norm(x, training=True)
    for detail, plan in plans(BatchNormFamily, small_device, problem).items():
        y, mean, inv_std = run_plan(small_device, plan, problem, {0: x}, (0.1, 1e-5)).values()
        assert_close(mean, expected["mean"], 1e-4, detail)
        assert_close(inv_std, expected["inv_std"], 2e-5 * expected["inv_std"], detail)
        assert not y[:, 1].any(), detail


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_batch_norm_past_two_to_the_31_elements(device, layout):
    problem = BatchNormProblem(input=(65, 32, 1024, 1024), layout=layout, dtype="bfloat16", training=True)
    x, y = problem.operands[0], problem.operands[5]
    if device.free_memory() < 3 * x.nbytes:
        pytest.skip("needs 13 GB of GPU memory")
    task, family, image = Task(problem, device), BatchNormFamily(device), x.nbytes // 65
    plan = family.build(task, family.candidates(task)[0].detail, {})
    with ExitStack() as stack:
        *pointers, workspace = [
            device.allocate(size) for size in (*(o.nbytes for o in problem.operands), plan.workspace)
        ]
        for address in (*pointers, workspace):
            stack.callback(device.free, address)
        device.fill(pointers[0], 0, x.nbytes - image)
        device.fill(pointers[0] + x.nbytes - image, 0x40, image)
        device.fill(pointers[5], POISON, y.nbytes)
        plan.run([pointers[0], 0, 0, 0, 0, *pointers[5:]], workspace, 0, (0.1, 0))
        ends = device.gather(pointers[5], "bfloat16", np.array([0, y.size - image // 2 - 1, y.size - 1]))
        assert device.count_nonfinite(pointers[5], "bfloat16", y.size) == 0
    # One image in 65 differs from the rest.
    assert decode(ends, "bfloat16").tolist() == [-1 / 8, -1 / 8, 8]


@pytest.mark.parametrize("shared_kib", [64, 99, 227])
def test_every_batch_norm_has_a_few_tilings_that_fit(shared_kib):
    sizes = itertools.product(
        (2, 7, 256), (1, 3, 24, 58, 144, 1001, 2048, 7000), (1, 2, 49, 196, 289, 12544, 2**26 + 1)
    )
    for shape, layout, dtype, direction in itertools.product(
        sizes, ("NCW", "NWC"), DTYPES[1:], ("forward", "backward")
    ):
        listed = tilings(
            BatchNormProblem(input=shape, layout=layout, dtype=dtype, direction=direction, training=True),
            132,
            shared_kib << 10,
        )
        assert len(listed) <= 15
        assert not is_hopeless(listed[0], 132)
        assert any(tiling.workspace == 0 for tiling in listed)
        for tiling in listed:
            assert max(tiling.tile_channels, tiling.tile_columns) <= tiling.threads <= 512
            assert tiling.shared_bytes(sums=True) <= shared_kib << 10
            assert tiling.rows * tiling.fold * shape[1] * tiling.plane == math.prod(shape)


def test_divisor_is_exact():
    for value in (1, 2, 3, 7, 49, 1568, 2**31 - 1, 2**32 + 1, 2**40):
        divisor = Divisor(value)
        for dividend in (0, value - 1, value, 2**63 - 1, (2**63 - 1) // value * value - 1):
            assert 2 * dividend * divisor.multiplier >> 64 >> divisor.shift == dividend // value


@pytest.mark.parametrize("dtype", DTYPES)
def test_finish(device, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    shapes = [(1, 1, 1), (3, 5, 3), (3, 16, 24, 20), (5, 19, 7, 7), (2, 3, 5, 31, 33), (7, 8, 1, 1)]
    for shape, channels_last in itertools.product(shapes, (False, True)):
        for epilogue in (random_epilogue(rng), random_epilogue(rng, bias=True)):
            finish = Finish(shape, dtype, channels_last, epilogue)
            for plan in plans(FinishFamily, device, finish).values():
                check_plan(device, plan, finish, rng)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_finish_keeps_nans(device, activation):
    finish = Finish((1, 3, 3), "float32", False, Epilogue(activation=activation))
    for plan in plans(FinishFamily, device, finish).values():
        assert np.isnan(run_plan(device, plan, finish, {OUT: np.full(finish.shape, np.nan)}, (1, 1, 0.1))[OUT]).all()


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_direct_convolution(small_device, direction):
    rng = np.random.default_rng(DIRECTIONS.index(direction))
    for _ in range(20):
        conv = random_convolution(rng, direction=direction)
        for plan in plans(DirectFamily, small_device, conv).values():
            check_plan(small_device, plan, conv, rng)
