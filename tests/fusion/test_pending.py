"""What becomes of a pending tensor when its memory moves, its step fails, or the drop-in goes away."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.fusion.programs import KINDS, Program
from tests.support.fusion import distance, fused_count, fusing
from tests.support.light import DEVICE

LEARNING_STEPS = 8


def assert_as_stock(monkeypatch, step):
    """`step(True)` does what the fused chains of `step(False)` did not expect."""
    wanted = step(True)
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            step(False)
        before, got = fused_count(), step(True)
        assert fused_count() > before
    assert distance(got, wanted) < 5e-3


@pytest.mark.parametrize("grown", ["input", "result"])
def test_a_tensor_may_grow_in_the_middle_of_its_chain(grown, norm, values, monkeypatch):
    @torch.no_grad()
    def step(surprise):
        norm(values.repeat(100, 1, 1, 1))  # so that this size is watched too
        y = norm(x := values.clone())
        if surprise:
            (x if grown == "input" else y).resize_(400, *values.shape[1:])
        overwriting = [torch.full_like(values, 1e3) for _ in range(20)]
        y = F.relu(y + values.clone() if grown == "input" else y)
        y[4:] = len(overwriting)
        return y

    assert_as_stock(monkeypatch, step)


def test_a_write_that_is_retried_after_running_out_of_memory_still_waits_for_its_readers(norm, values, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    @torch.no_grad()
    def step(surprise):
        x = values.clone()
        results = [(y := norm(x), F.relu(y))[0] for _ in range(2)]
        if surprise and fused_count():
            with torch.library._scoped_library("aten", "IMPL") as library, pytest.raises(torch.OutOfMemoryError):
                library.impl("narrow", fail, DEVICE.upper())
                x.zero_()
        return (x.zero_(), sum(results))[1] if surprise else None

    assert_as_stock(monkeypatch, step)


def test_a_pending_copy_may_be_given_as_a_gradient(norm, values, monkeypatch):
    def step(surprise):
        x = values.bfloat16().requires_grad_()
        z = norm(x.clone().float())
        with torch.no_grad():
            plain, copied = values.clone(), (y := norm(values.clone())).clone()
            y.relu_()
        z.backward(copied if surprise else plain)
        return x.grad + values

    assert_as_stock(monkeypatch, step)


def test_the_profiler_records_the_shapes_of_pending_tensors(norm, values, monkeypatch):
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            F.silu(norm(values.clone())).square().sum().backward()
        loss = F.silu(norm(values.clone())).square().sum()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
            loss.backward()
    shapes = [event.input_shapes for event in profile.events() if event.name == "aten::silu_backward"]
    assert shapes == [[list(values.shape)] * 2]


@torch.no_grad()
def test_a_pending_tensor_outlives_the_drop_in(norm, values, monkeypatch):
    wanted = norm(values)
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            F.relu(y := norm(values.clone()))
        assert fused_count()
    assert distance(y, wanted) < 1e-5


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
@torch.no_grad()
def test_a_trace_does_not_take_a_watched_tensor_for_a_constant(norm, values, monkeypatch):
    model = nn.Sequential(nn.Conv2d(8, 8, 1).to(DEVICE), norm, nn.ReLU()).eval()
    wanted = model(values)
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            model(values)
        assert distance(torch.jit.trace(model, -values)(values), wanted) < 5e-3


def test_the_variable_turns_fusion_off(monkeypatch):
    monkeypatch.setenv("AUTOTUNED_FUSE", "0")
    program = Program(KINDS["residual"], 0)
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            program.step()
        assert fused_count() == 0
