"""What only a GPU has: streams, graphs and TF32."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
from autotuned.core.families import build_named
from autotuned.core.plan import Task
from autotuned.devices.cuda.modules import Source, pointer
from autotuned.devices.registry import get_device
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import process
from autotuned.search import testbed as testbeds
from autotuned.search.choice import rank
from autotuned.search.vetting import fault_of
from tests.support import programs
from tests.support.dropin import assert_alike, dropin, run_by_us, small_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def passes(model, images):
    y = model(images)
    return y.detach(), *torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_a_side_stream_orders_our_kernels_behind_its_work(ours_win):
    model, images = small_model().cuda(), torch.randn(8, 3, 16, 16, device="cuda")
    wanted, late = passes(model, images), torch.zeros_like(images)
    torch.cuda.synchronize()
    with dropin(), torch.cuda.stream(torch.cuda.Stream()):
        passes(model, late)
        torch.cuda._sleep(100_000_000)
        got = passes(model, late.copy_(images))
    torch.cuda.synchronize()
    assert_alike(got, wanted, tolerance=5e-3)
    assert len(run_by_us()) == 7


@pytest.mark.parametrize("settled", [True, False])
def test_a_graph_captures_tuned_and_untuned_problems(settled, ours_win):
    model, images = small_model().cuda(), torch.randn(8, 3, 16, 16, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        passes(model, images)
        autotuned.torch.enable()
        if settled:
            passes(model, images)
            assert at.settle()
    with at.tuning_policy("SEARCH"), torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        got = passes(model, images)
    assert len(run_by_us()) == at.autotune_status()["searches"] == 7 * settled
    autotuned.torch.disable()
    images.normal_()
    graph.replay()
    assert_alike(got, passes(model, images), tolerance=5e-3)


def test_tf32_follows_pytorchs_setting(ours_win):
    x, w = torch.randn(8, 64, 16, 16, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    exact = F.conv2d(x.double(), w.double())
    with dropin():
        F.conv2d(x, w)
        torch.backends.cudnn.conv.fp32_precision = "ieee"
        try:
            assert (F.conv2d(x, w) - exact).abs().max() < 1e-3
        finally:
            torch.backends.cudnn.conv.fp32_precision = "tf32"
    assert sorted("no-tf32" in problem for problem in run_by_us()) == [False, True]


def test_a_capture_that_another_thread_begins_during_a_search_survives(monkeypatch):
    x, graph, stream = torch.ones(4, 8, 16, 16, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    w, total = torch.ones(8, 8, 3, 3, device="cuda"), torch.zeros(1, device="cuda")
    begun, may_end, load = threading.Event(), threading.Event(), testbeds.Testbed.load

    def capture():
        with torch.cuda.graph(graph, stream=stream):
            total.add_(1)
            begun.set()
            may_end.wait()

    with ThreadPoolExecutor(1) as other, dropin(search=False):
        captures = []

        def load_during_a_capture(testbed, check):
            if not captures:
                captures.append(other.submit(capture))
                begun.wait(30)
            load(testbed, check)

        F.conv2d(x, w)
        monkeypatch.setattr(testbeds.Testbed, "load", load_during_a_capture)
        try:
            at.settle(20)
        finally:
            may_end.set()
        captures[0].result()
    graph.replay()
    assert total.item() == 1


def test_no_winner_waits_for_the_whole_chip():
    """cuDNN's fastest batch norms for this layer do."""
    x = torch.randn(64, 256, 56, 56, device="cuda", dtype=torch.float16).to(memory_format=torch.channels_last)
    norm, device = torch.nn.BatchNorm2d(256, device="cuda"), get_device("cuda:0")
    with dropin():
        passes(norm, x.requires_grad_())
    for state in process().problems.all():
        ours = rank(state.stored, families=[name for name in state.subject.families if "torch" not in name])[0]
        families = OPERATORS[state.subject.key.group].families(device)
        plan = build_named(families, Task(state.subject.problem, device), ours.name, {})
        assert fault_of(state.subject.problem, device, plan, time_us=ours.time_us) is None


@pytest.fixture
def neighbours(request):
    """So many other processes that keep the card busy."""
    script = "import torch; x = torch.ones(4096, 4096).cuda(); print(flush=True)\nwhile True: (x @ x)[0, 0].item()"
    with contextlib.ExitStack() as stack:
        started = []
        for _ in range(request.param):
            started.append(stack.enter_context(programs.start(script)))
            stack.callback(started[-1].kill)
        assert all(neighbour.stdout.readline() for neighbour in started)
        yield


@pytest.mark.parametrize("neighbours", [0, 8], indirect=True)
def test_a_cooperative_launch_is_found_to_need_the_whole_chip_and_no_other(tmp_path, neighbours):
    (tmp_path / "barrier.cu").write_text("""
        extern "C" __global__ void barrier(volatile unsigned* arrived, i64 waits) {
            if (threadIdx.x == 0) {
                unsigned turn = atomicAdd((unsigned*)arrived, 1) / gridDim.x;
                while (waits && *arrived < (turn + 1) * gridDim.x) {}
            }
            __syncthreads();
        }""")
    device, arrived = get_device("cuda:0"), torch.zeros(1, dtype=torch.int32, device="cuda")
    module = device.modules.load(Source(tmp_path / "barrier.cu"), {})
    launch = module.launch("barrier", [device.processors], [1024], [pointer(0), pointer(1)], device.most_shared_bytes)
    runs = [functools.partial(launch.run, (arrived.data_ptr(), waits), 0, 0, ()) for waits in (0, 1)]
    runs[0]()
    assert [device.needs_whole_chip(run, 10.0) for run in runs * 10] == [False, True] * 10


def test_the_job_may_wait_for_the_device_while_candidates_are_built():
    x = torch.ones(128, 64, 8, 8, device="cuda")
    with dropin(search=False):
        for taps in (1, 3, 5):
            F.conv2d(x, w := x.new_ones(64, 64, taps, taps))
            # For this one cuDNN has engines that compile.
            F.conv2d(x.to(torch.bfloat16, memory_format=torch.channels_last), w.bfloat16(), w[0, :, 0, 0].bfloat16())
        searcher = process().searcher
        while waiting := [state for state in process().problems.all() if state.needs_search]:
            list(searcher.search(waiting, waits_for_builds=False))
            while not all(begun.search.is_built() for begun in searcher.begun.values()):
                torch.cuda.synchronize()
    assert at.autotune_status()["searches"] == 6
