"""Max pooling, which the drop-in takes on an NVIDIA GPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
from tests.support.dropin import assert_alike, dropin, run_by_us, unsearched_kernels_of_ours
from tests.support.problems import random_max_pool

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = "cuda"
FORMATS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def passes(pool, x):
    y = pool(x := x.detach().requires_grad_())
    dy = torch.arange(y.numel(), device=GPU).sin().to(y.dtype).view(y.shape)
    return y, *torch.autograd.grad(y, x, dy)


def test_any_forward_may_be_followed_by_any_backward(rng, monkeypatch):
    for _ in range(20):
        pool = random_max_pool(rng)
        x = torch.randn(pool.input).to(GPU, getattr(torch, pool.dtype), memory_format=FORMATS[pool.layout])
        dy, outcomes = torch.randn(pool.output).to(x), []
        for pairing in itertools.product((False, True), repeat=2):
            contexts = [unsearched_kernels_of_ours(monkeypatch) if ours else torch.enable_grad() for ours in pairing]
            with contexts[0]:
                geometry = pool.window, pool.stride, pool.padding, 1, pool.ceil_mode
                y, indices = F.max_pool2d_with_indices(x.requires_grad_(), *geometry)
            with contexts[1]:
                outcomes.append((y, indices, *torch.autograd.grad(y, x, dy)))
            assert all(map(torch.equal, outcomes[-1][:2], outcomes[0][:2])), pool
            assert_alike(outcomes[-1][2], outcomes[0][2], pool)
            assert [tensor.stride() for tensor in outcomes[-1]] == [tensor.stride() for tensor in outcomes[0]], pool
    assert len(run_by_us()) == 40


@pytest.mark.parametrize("layout", FORMATS)
def test_it_is_searched_and_then_runs_our_kernels(layout, ours_win):
    x, pool = torch.randn(4, 16, 33, 31).to(GPU, memory_format=FORMATS[layout]), torch.nn.MaxPool2d(2)
    wanted = passes(pool, x)
    with dropin():
        assert_alike(passes(pool, x), wanted)
    assert at.autotune_status()["searches"] == len(run_by_us()) == 2


def test_frozen_mode_needs_no_record_of_it():
    x, pool = torch.randn(2, 8, 9, 9, device=GPU), torch.nn.MaxPool2d(3, 2)
    wanted = passes(pool, x)
    at.set_flags({"AUTOTUNED_FROZEN": True})
    autotuned.torch.enable()
    assert_alike(passes(pool, x), wanted)
    assert [name.startswith("torch.") for name in at.choices().values()] == [True, True]


LEFT_TO_PYTORCH = {
    "dilated": lambda x: F.max_pool2d(x, 2, dilation=2),
    "a large window": lambda x: F.max_pool2d(x, 7),
    "no batch": lambda x: F.max_pool2d(x[0], 2),
    "empty": lambda x: F.max_pool2d(x[:0], 2),
    "strided": lambda x: F.max_pool2d(x[:, ::2], 2),
}


@pytest.mark.parametrize("pool", LEFT_TO_PYTORCH.values(), ids=LEFT_TO_PYTORCH)
def test_pytorch_gets_what_we_do_not_support(pool, caplog):
    wanted = passes(pool, x := torch.randn(2, 4, 9, 9, device=GPU))
    with dropin():
        assert_alike(passes(pool, x), wanted)
    assert (at.choices(), caplog.text) == ({}, "")


@pytest.mark.parametrize("geometry", [(0,), (2, 0), (2, 2, 2), (2, 2, -1), (5,), ((2, 2, 2),)])
def test_errors_are_pytorchs(geometry):
    x = torch.ones(1, 2, 4, 4, device=GPU)
    with pytest.raises(RuntimeError) as wanted:
        F.max_pool2d(x, *geometry)
    with dropin(), pytest.raises(RuntimeError) as got:
        F.max_pool2d(x, *geometry)
    assert str(got.value) == str(wanted.value)
