"""Layer norm and RMS norm, which the drop-in takes on an NVIDIA GPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
from tests.support.dropin import TOLERANCE, assert_alike, dropin, run_by_us, unsearched_kernels_of_ours

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = "cuda"
VIEWS = {
    "dense": lambda x: x,
    "permuted": lambda x: x.movedim(0, -1).contiguous().movedim(-1, 0),
    "misaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
}


def passes(norm, x):
    y = norm(x := x.detach().requires_grad_())
    dy = torch.arange(y.numel(), device=GPU).sin().to(y.dtype).view(y.shape)
    return y, *torch.autograd.grad(y, [x, *norm.parameters()], dy)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_any_forward_may_be_followed_by_any_backward(dtype, view, monkeypatch):
    torch.manual_seed(0)
    x = VIEWS[view](torch.randn(3, 5, 2, 8, device=GPU, dtype=dtype)).requires_grad_()
    dy = torch.randn(3, 1, 2, 8).to(x).expand_as(x)
    for axes, *kinds in itertools.product((1, 4), *[("absent", "frozen", "trained")] * 2):
        row, outcomes = x.shape[-axes:], []
        vectors = [None if k == "absent" else torch.randn(row).to(dy).requires_grad_(k == "trained") for k in kinds]
        leaves = [tensor for tensor in (x, *vectors) if tensor is not None and tensor.requires_grad]
        for pairing in itertools.product((False, True), repeat=2):
            contexts = [unsearched_kernels_of_ours(monkeypatch) if ours else torch.enable_grad() for ours in pairing]
            with contexts[0]:
                results = torch.native_layer_norm(x, row, *vectors, 0.01)
            with contexts[1]:
                outcomes.append((*results, *torch.autograd.grad(results[0], leaves, dy)))
            assert_alike(outcomes[-1], outcomes[0], (axes, kinds, pairing))
    assert len(run_by_us()) == 16


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_rms_norm(dtype, view, monkeypatch):
    for row, eps, affine in itertools.product(([24], [5, 24]), (None, 0.01), (True, False)):
        # So small that the default eps matters.
        x = VIEWS[view](torch.randn(3, 5, 24, device=GPU, dtype=dtype) * 1e-3)
        norm = torch.nn.RMSNorm(row, eps, affine, GPU, dtype)
        for weight in norm.parameters():
            torch.nn.init.normal_(weight)
        wanted = passes(norm, x)
        with unsearched_kernels_of_ours(monkeypatch):
            for runner in ("Python", "the hook"):
                assert_alike(passes(norm, x), wanted, (runner, row, eps, affine))
    assert len(run_by_us()) == 8


@pytest.mark.parametrize("module", [torch.nn.LayerNorm, torch.nn.RMSNorm])
def test_a_model_without_convolutions_is_tuned_at_the_end_of_a_step(ours_win, module):
    x, norm = torch.randn(4, 9, 40, device=GPU), module(40, device=GPU)
    wanted, optimizer = passes(norm, x), torch.optim.SGD(norm.parameters())
    at.set_flags({"AUTOTUNED_TUNING_RANGE": "0,10"})
    autotuned.torch.enable()
    passes(norm, x)
    assert not run_by_us()
    optimizer.step()
    assert_alike(passes(norm, x), wanted)
    assert at.autotune_status()["searches"] == len(run_by_us()) == 2


def test_second_derivatives_and_vmap(monkeypatch):
    x, weight, bias = (torch.randn(size, device=GPU, dtype=torch.float64).requires_grad_() for size in ((3, 6), 6, 6))
    wanted = F.layer_norm(x, [6], weight, bias)
    with unsearched_kernels_of_ours(monkeypatch):
        assert torch.autograd.gradgradcheck(lambda x, *vectors: F.layer_norm(x, [6], *vectors), (x, weight, bias))
        assert_alike(torch.vmap(lambda row: F.layer_norm(row, [6], weight, bias))(x), wanted)
    assert run_by_us()


def test_frozen_mode_needs_no_record_of_it():
    x, norm = torch.randn(7, 12, device=GPU), torch.nn.LayerNorm(12, device=GPU)
    wanted = passes(norm, x)
    at.set_flags({"AUTOTUNED_FROZEN": True})
    autotuned.torch.enable()
    assert_alike(passes(norm, x), wanted)
    assert [name.startswith("torch.") for name in at.choices().values()] == [True, True]


@pytest.mark.parametrize("shape", [(0, 8), (2, 12289)], ids=["empty", "wide"])
def test_pytorch_gets_what_we_do_not_support(shape, caplog):
    x, norm = torch.randn(shape, device=GPU), torch.nn.LayerNorm(shape[1], device=GPU)
    wanted = passes(norm, x)
    with dropin():
        assert_alike(passes(norm, x), wanted)
    assert (at.choices(), caplog.text) == ({}, "")


WRONG = {
    "another width": lambda x: F.layer_norm(x, [3]),
    "no axes": lambda x: F.layer_norm(x, []),
    "too many axes": lambda x: F.layer_norm(x, [1, 2, 4]),
    "a short weight": lambda x: F.layer_norm(x, [4], x[0, :3]),
    "a weight of another dtype": lambda x: F.layer_norm(x, [4], x[0].double()),
    "integers": lambda x: F.layer_norm(x.long(), [4]),
}


@pytest.mark.parametrize("call", WRONG.values(), ids=WRONG)
def test_errors_are_pytorchs(call):
    x = torch.ones(2, 4, device=GPU)
    with pytest.raises(RuntimeError) as wanted:
        call(x)
    with dropin(), pytest.raises(RuntimeError) as got:
        call(x)
    assert str(got.value) == str(wanted.value)
