"""The memory that pending tensors hold, and the memory that they save."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.fusion import fused_calls, fusing
from tests.support.light import DEVICE, HAS_GPU

LEARNING_STEPS = 8
without_workspaces = pytest.mark.skipif(HAS_GPU, reason="the workspaces of cuDNN's kernels would count too")


def bytes_held(work):
    """After each allocation and release, over what was held before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return list(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@without_workspaces
@pytest.mark.parametrize("read", ["norm", "sum"])
@torch.no_grad()
def test_a_folded_chain_that_is_given_up_peaks_no_higher_than_pytorch(read, norm, values, monkeypatch):
    conv = nn.Conv2d(4, 8, 1).to(memory_format=torch.channels_last)
    values = values.repeat(1, 1, 2, 2).contiguous(memory_format=torch.channels_last)
    narrow = values[:, :4].contiguous(memory_format=torch.channels_last)

    def step(read=None):
        y = conv(narrow.clone())
        y = norm.eval()(y)
        residual = norm(values.clone())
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


def named_result(first, second, x):
    y = first(x)
    return second(F.relu(y))


def named_branch(first, second, x):
    y = first(x)
    x = x + y
    return x + second(x)


def late_residual(first, second, x):
    return first(x) + second(x)


@without_workspaces
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("forward", [named_result, named_branch, late_residual])
def test_an_inverted_bottleneck_peaks_no_higher_than_with_pytorch(forward, trains, norm, values, monkeypatch):
    first = nn.Sequential(nn.Conv2d(8, 32, 1), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.Conv2d(32, 8, 1), norm)
    second = nn.Sequential(nn.Conv2d(8, 32, 1), nn.GELU(), nn.Conv2d(32, 8, 1))
    nn.Sequential(first, second).to(memory_format=torch.channels_last).train(trains)
    values = values.repeat(1, 1, 2, 2).contiguous(memory_format=torch.channels_last)

    @torch.set_grad_enabled(trains)
    def step():
        y = forward(first, second, values.clone())
        if trains:
            y.sum().backward()

    wanted = [max(bytes_held(step)) for _ in range(2)][-1]  # the first step allocates the gradients
    with fusing(monkeypatch):
        peaks = [max(bytes_held(step)) for _ in range(LEARNING_STEPS)]
        assert any(calls for chain, calls in fused_calls().items() if trains or "conv" in chain)
    assert max(peaks) < wanted + values.nbytes / 2


def added_in_place(block, shortcut, rest, x):
    y = block(x)
    y += shortcut(x)
    return y.relu_()


def added_to_shortcut(block, shortcut, rest, x):
    y = block(x)
    return shortcut(x).add_(y).relu_()


def named_sum(block, shortcut, rest, x):
    total = block(x) + shortcut(x)
    return rest(F.relu(total))


@without_workspaces
@pytest.mark.parametrize("forward", [added_in_place, added_to_shortcut, named_sum])
@torch.no_grad()
def test_a_residual_block_in_inference_peaks_no_higher_than_with_pytorch(forward, norm, values, monkeypatch):
    block, shortcut = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), norm), nn.Conv2d(4, 8, 1)
    rest = nn.Sequential(nn.Conv2d(8, 8, 1), nn.GELU())
    nn.Sequential(block, shortcut, rest).to(memory_format=torch.channels_last).eval()
    x = values[:, :4].repeat(1, 1, 4, 4).contiguous(memory_format=torch.channels_last)

    def step():
        return forward(block, shortcut, rest, x.clone())

    wanted = max(bytes_held(step))
    with fusing(monkeypatch):
        peaks = [max(bytes_held(step)) for _ in range(3 * LEARNING_STEPS)]
        assert any("conv" in chain and calls for chain, calls in fused_calls().items())
    assert max(peaks) < wanted + x.nbytes / 2


@pytest.mark.parametrize("collected", ["convolution", "sum"])
@torch.no_grad()
def test_results_that_are_collected_unread_do_not_keep_their_inputs(collected, norm, values, monkeypatch):
    conv = nn.Conv2d(8, 8, 5, padding=2).to(DEVICE)  # a copy of its filters is almost as large as its result

    def step():
        F.relu(total := norm.eval()(y := conv(values.clone())) + values.clone())
        return y if collected == "convolution" else total

    with fusing(monkeypatch):
        for _ in range(2 * LEARNING_STEPS):
            step()
        assert any("conv" in chain and calls for chain, calls in fused_calls().items())
        results = []
        held = bytes_held(lambda: results.extend(step() for _ in range(20)))[-1]
    assert values.nbytes <= held / len(results) < 1.4 * values.nbytes


def test_sums_that_are_collected_in_training_do_not_keep_their_terms(norm, values, monkeypatch):
    def step():
        F.relu(total := norm(values.clone()) + values.clone())
        return total.detach()

    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            step()
        assert any("add+relu" in chain and calls for chain, calls in fused_calls().items())
        results = []
        held = bytes_held(lambda: results.extend(step() for _ in range(20)))[-1]
    assert values.nbytes <= held / len(results) < 1.4 * values.nbytes


def test_an_activations_input_takes_no_memory_until_the_backward_pass(norm, values, monkeypatch):
    values.requires_grad_()  # a backward pass that leaves out the input's gradient is not fused

    def tensors_held():
        results = []
        held = bytes_held(lambda: results.append(F.silu(norm(values.repeat(4, 1, 1, 1).clone()))))[-1]
        results[0].backward(results[0].detach().clone())
        return round(held / results[0].nbytes)

    assert tensors_held() == 3
    with fusing(monkeypatch):
        assert [tensors_held() for _ in range(LEARNING_STEPS)][-1] == 2
