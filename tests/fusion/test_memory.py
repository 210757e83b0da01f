"""The memory that pending tensors hold, and the memory that they save."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.fusion import fused_calls, fusing
from tests.support.light import DEVICE, HAS_GPU

LEARNING_STEPS = 8


@pytest.fixture
def norm():
    return nn.BatchNorm2d(8).to(DEVICE)


@pytest.fixture
def values():
    torch.manual_seed(0)
    return torch.randn(4, 8, 8, 8, device=DEVICE)


def bytes_held(work):
    """After each allocation and release, over what was held before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return list(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@pytest.mark.skipif(HAS_GPU, reason="the workspaces of cuDNN's kernels would count too")
@pytest.mark.parametrize("read", ["norm", "sum"])
@torch.no_grad()
def test_a_folded_chain_that_is_given_up_peaks_no_higher_than_pytorch(read, norm, values, monkeypatch):
    conv = nn.Conv2d(4, 8, 1).to(memory_format=torch.channels_last)
    values = values.repeat(1, 1, 2, 2).contiguous(memory_format=torch.channels_last)
    narrow = values[:, :4].contiguous(memory_format=torch.channels_last)

    def step(read=None):
        y = conv(narrow.clone())
        y = norm.eval()(y)
        residual = values.clone().clone()  # two steps, as a shortcut with a convolution and a norm has
        if read == "norm":
            y.data_ptr()
        y += residual
        if read == "sum":
            y.data_ptr()
        y.relu_()

    wanted = max(bytes_held(lambda: step(read)))
    with fusing(monkeypatch):
        peaks = [max(bytes_held(step)) for _ in range(2 * LEARNING_STEPS)]
        assert any("conv" in chain and calls for chain, calls in fused_calls().items())
        peaks.append(max(bytes_held(lambda: step(read))))
    assert max(peaks) < wanted + narrow.nbytes / 2  # it copies the filters


@pytest.mark.parametrize("collected", ["convolution", "sum"])
@torch.no_grad()
def test_results_that_are_collected_unread_do_not_keep_their_inputs(collected, norm, values, monkeypatch):
    conv = nn.Conv2d(32, 8, 1).to(DEVICE)
    wide = values.repeat(1, 4, 1, 1)

    def step():
        F.relu(total := norm.eval()(y := conv(wide.clone())) + values.clone())
        return y if collected == "convolution" else total

    with fusing(monkeypatch):
        for _ in range(2 * LEARNING_STEPS):
            step()
        assert any("conv" in chain and calls for chain, calls in fused_calls().items())
        results = []
        held = bytes_held(lambda: results.extend(step() for _ in range(20)))[-1]
    assert values.nbytes <= held / len(results) < 1.4 * values.nbytes


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU's allocator")
def test_an_activations_input_takes_no_memory_until_the_backward_pass(norm, values, monkeypatch):
    def held_bytes():
        before, y = torch.cuda.memory_allocated(), F.silu(norm(values.repeat(64, 1, 1, 1).clone()))
        held = torch.cuda.memory_allocated() - before
        y.backward(y.detach().clone())
        return round(held / y.nbytes)

    assert held_bytes() == 3
    with fusing(monkeypatch):
        assert [held_bytes() for _ in range(LEARNING_STEPS)][-1] == 2
