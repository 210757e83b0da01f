"""Calls on which a tuned kernel could part from PyTorch's without a wrong sum."""

import warnings

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from autotuned.operators.conv import aten
from tests.support.dropin import assert_alike, dropin, run_by_us


def test_a_view_into_freed_storage_raises_as_in_pytorch(ours_win):
    flat, x = torch.ones(1000), torch.ones(4, 8, 6, 6)
    w = flat[100:676].view(8, 8, 3, 3)
    with dropin():
        F.conv2d(x, w), F.conv2d(x, w)
        assert run_by_us()
        flat.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError):
            F.conv2d(x, w)


def test_batch_norm_of_constant_data_with_no_eps_to_speak_of(device, ours_win):
    x, eps = torch.full((4, 8, 6, 6), 3.0, device=device), 1e-50
    wanted = F.batch_norm(x, None, None, training=True, eps=eps)
    with dropin():
        F.batch_norm(torch.randn_like(x), None, None, training=True)
        for _ in range(2):
            got = F.batch_norm(x, None, None, training=True, eps=eps)
            torch.testing.assert_close(got, wanted, equal_nan=True)


def test_ddp_finds_the_strides_that_it_expects(device, ours_win):
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.Conv2d(32, 64, 1), nn.Conv2d(64, 32, 1)).to(device)
    images = torch.randn(8, 12, 12, 3, device=device).permute(0, 3, 1, 2)

    def gradients():
        return torch.autograd.grad(model(images).square().mean(), list(model.parameters()))

    wanted = gradients()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with dropin(), warnings.catch_warnings(action="error"):
            assert_alike([gradients(), gradients()], [wanted, wanted], tolerance=5e-3)
            nn.parallel.DistributedDataParallel(model)(images).square().mean().backward()
    finally:
        dist.destroy_process_group()
    assert len(run_by_us()) == 8


def test_a_call_that_met_a_lack_of_memory_is_planned_again(ours_win, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("for now")

    x, w = torch.ones(1, 4, 6, 6), torch.ones(4, 4, 3, 3)
    with dropin():
        with monkeypatch.context() as patch:
            patch.setattr(aten, "result_layout", out_of_memory)
            assert (F.conv2d(x, w) == 36).all()
        assert not run_by_us()
        F.conv2d(x, w)
    assert run_by_us()
