"""NaNs, infinities and an eps of 0, and tensors whose memory changes behind a call's back."""

import math

import pytest
import torch

import autotuned as at
from autotuned.core.epilogue import ACTIVATIONS

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_no_activation_hides_a_nan(device, activation):
    x, w = torch.randn(2, 16, 8, 8, device=device), torch.randn(16, 16, 1, 1, device=device)
    x[1, 3, 4, 5] = math.nan
    problem, handle = at.ConvProblem(input=x.shape, weight=w.shape, bias=True, activation=activation), at.Handle(device)
    results = [at.conv(x, w, w[:, 0, 0, 0], activation=activation)]
    results += [handle.execute(problem, x, w, w[:, 0, 0, 0], candidate=found.name) for found in handle.find(problem)]
    for y in results:
        assert y[1, :, 4, 5].isnan().all()
        assert y.isnan().sum() == 16


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("filters", [64, 3])
def test_a_stems_winner_spoils_no_more_than_the_heuristics_choice(device, filters, value):
    batch, dtype = (64, torch.bfloat16) if device == "cuda" else (1, torch.float32)
    x = torch.randn(batch, 3, 224, 224).to(device, dtype, memory_format=torch.channels_last)
    w = torch.randn(filters, 3, 7, 7).to(device, dtype, memory_format=torch.channels_last)

    def spoiled():
        counts = []
        for row, column in ((100, 100), (101, 100), (101, 101), (0, 223)):
            (poisoned := x.clone())[-1, 1, row, column] = value
            counts.append(int((~at.conv(poisoned, w, stride=2, padding=3).isfinite()).sum()))
        return counts

    untuned = spoiled()
    assert at.settle()
    assert all(0 < tuned <= allowed for tuned, allowed in zip(spoiled(), untuned, strict=True))
    assert at.conv(x, w, stride=2, padding=3).isfinite().all()


@pytest.mark.parametrize("eps", [0.0, 1e-50])
def test_batch_norm_of_constant_data_is_zero(device, eps):
    x = torch.full((4, 8, 6, 6), 3.0, device=device)
    for _ in ("the heuristic's choice", "the winner"):
        assert not at.batch_norm(x, None, None, training=True, eps=eps)[0].any()
        assert at.settle()


@pytest.mark.parametrize("left", [0, 600], ids=["freed", "shrunk"])
@pytest.mark.parametrize("gone", ["w", "out"])
def test_a_view_into_storage_that_is_gone_is_refused(device, gone, left):
    flat = {name: torch.ones(1000, device=device) for name in ("w", "out")}
    x, w, out = torch.ones(4, 8, 6, 6, device=device), flat["w"][100:676], flat["out"][100:612]
    w, out = w.view(8, 8, 3, 3), out.view(4, 8, 4, 4)
    at.conv(x, w, out=out)
    flat[gone].untyped_storage().resize_(left)
    with pytest.raises(at.ArgumentTypeError, match="storage"):
        at.conv(x, w, out=out)


@pytest.mark.parametrize("written", ["out", "running_mean"])
def test_a_backward_pass_notices_what_we_wrote(device, written):
    x, leaf = torch.ones(2, 3, 4, 4, device=device), torch.ones((), device=device, requires_grad=True)
    saved = x.clone() if written == "out" else x[0, :, 0, 0].clone()
    for _ in ("a first call", "a planned one"):
        loss = (leaf * saved).sum()
        if written == "out":
            at.conv(x, x.new_ones(3, 3, 1, 1), out=saved)
        else:
            at.batch_norm(x, saved, saved.clone(), training=True)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
