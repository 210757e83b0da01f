"""What only a GPU has: streams, graphs and TF32."""

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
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
