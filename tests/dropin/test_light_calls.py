"""Which calls of the light operators reach us, and what the others and the program's settings come to."""

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
from autotuned.dropin.hook.bridge import HOOK
from autotuned.dropin.install import hook_build
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import process
from tests.support import programs
from tests.support.dropin import assert_alike, dropin, our_frames, run_by_us
from tests.support.light import DEVICE, HAS_GPU, light_operators

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture
def elementwise(monkeypatch, ours_win):
    with light_operators(monkeypatch, "aten::elementwise", "aten::cat", "aten::reduction"):
        yield


def matrix():
    return torch.arange(16 * 32.0, device=DEVICE).view(16, 32).sin()


NEVER_SIGNED = {
    "uniform": lambda x: x * x,
    "a number": lambda x: x.t() * 3,
    "no axes": lambda x: x * x.max(),
    "a factor": lambda x: torch.add(x, x[0], alpha=2),
    "misaligned": lambda x: x[:, 1:] + x[0, 1:],
    "shared memory": lambda x: x[:, :16].copy_(x[:, 16:]),
    "a pending negation": lambda x: x.new_empty(32, 16).t().copy_(torch._neg_view(x)),
    "a long list": lambda x: torch.cat([x] * 9),
}


@pytest.mark.parametrize("call", NEVER_SIGNED.values(), ids=NEVER_SIGNED)
def test_calls_that_we_cannot_improve_never_reach_python(call, elementwise):
    wanted, x, got = call(matrix()), matrix(), []
    with dropin():
        assert our_frames(lambda: got.append(call(x))) == []
    assert torch.equal(got[0], wanted)


DECLINED = {
    "integers": lambda x: x + torch.arange(32, device=DEVICE),
    "float64": lambda x: x.double(),
    "all axes": lambda x: x.sum((0, 1)),
    "a sum in float64": lambda x: x.sum(0, dtype=torch.float64),
    "an empty piece": lambda x: torch.cat([x, x[:0]]),
    "an empty piece of another rank": lambda x: torch.cat([x, x.new_empty(0)]),
}


@pytest.mark.parametrize("call", DECLINED.values(), ids=DECLINED)
def test_pytorch_gets_what_we_do_not_support(call, elementwise, caplog):
    wanted, x = call(matrix()), matrix()
    with dropin():
        got = [call(x), call(x)]
    assert all(torch.equal(each, wanted) for each in got)
    assert (any("float64" in problem or "x0" in problem for problem in run_by_us()), caplog.text) == (False, "")


FAULTY = {
    "no broadcast": lambda x: x + x[:8],
    "none in place": lambda x: x[:1].clone().add_(x),
    "a copy into a broadcast": lambda x: x[:1].clone().expand(16, 32).copy_(x),
    "an axis too many": lambda x: x.sum(2),
    "unequal pieces": lambda x: torch.cat([x, x.t()]),
}


@pytest.mark.parametrize("call", FAULTY.values(), ids=FAULTY)
def test_errors_are_pytorchs(call, elementwise):
    with pytest.raises((RuntimeError, IndexError)) as wanted:
        call(matrix())
    with dropin(), pytest.raises(wanted.type) as got:
        call(matrix())
    assert str(got.value) == str(wanted.value)


def test_a_searched_call_has_no_python_frame_and_autograd_sees_its_write(elementwise):
    x, row, got = matrix(), matrix()[0].clone().requires_grad_(), []
    with dropin():
        x * row
        assert our_frames(lambda: got.append(x * row)) == []
        for _ in range(2):
            product = x * row
            x.add_(row.detach())
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                product.backward(x)
    assert torch.equal(got[0], matrix() * row)
    assert torch.equal(x, matrix() + row + row)
    assert at.autotune_status()["searches"] == len(run_by_us()) == 2


def test_a_copy_keeps_every_bit(elementwise):
    bits = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(256, 256)
    with dropin():
        copies = [view.contiguous() for view in (bits.view(torch.bfloat16).t(), bits.view(torch.float16)[:, :128])]
    assert torch.equal(copies[0].view(torch.int16), bits.t())
    assert torch.equal(copies[1].view(torch.int16), bits[:, :128])
    assert len(run_by_us()) == 2


def test_settle_tunes_the_calls_that_python_never_saw(elementwise):
    x = matrix()
    calls = [lambda rows=rows: torch.cat([x[:rows], x]).mean(0, dtype=torch.float32) for rows in range(1, 13)]
    wanted = [call() for call in calls]
    autotuned.torch.enable()
    for call in calls:
        call()
    assert at.settle()
    got = [call() for call in calls]
    autotuned.torch.disable()
    assert_alike(got, wanted)
    rejections = {trial.rejected for state in process().problems.all() for trial in state.stored.record.trials}
    assert len(run_by_us()) == 24, rejections


def test_repeatable_programs_keep_pytorchs_kernels_even_in_frozen_mode(elementwise, monkeypatch):
    x = matrix()
    with dropin():
        x.sum(0)
    at.set_flags({"AUTOTUNED_FROZEN": True})
    autotuned.torch.enable()
    assert x.t().contiguous().sum(0).shape == (16,)  # neither has a record
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    before = at.autotune_status()
    assert our_frames(lambda: x.sum(0)) == []
    assert at.autotune_status()["hits"] == before["hits"]


def test_without_the_hook_pytorch_keeps_them(elementwise):
    at.set_flags({"AUTOTUNED_HOOK": False})
    with dropin():
        assert our_frames(lambda: matrix().t().contiguous()) == []
        assert not HOOK.is_running


@needs_gpu
def test_small_calls_are_left_alone_and_large_ones_can_be_captured(ours_win):
    def work(x, row):
        return F.interpolate((x * row).view(1, 8, -1, 256), scale_factor=2.0).sum(2)

    x, row, graph = torch.randn(4096, 256, device=DEVICE), torch.randn(256, device=DEVICE), torch.cuda.CUDAGraph()
    with dropin():
        assert our_frames(lambda: work(x[:8], row)) == []
        work(x, row)
        with torch.cuda.graph(graph):
            got, unplanned = work(x, row), work(x[:2048], row)
    x.normal_(), graph.replay()
    assert_alike((got, unplanned), (work(x, row), work(x[:2048], row)))
    assert len(run_by_us()) == 3


@needs_gpu
@pytest.mark.parametrize("precision", ["highest", "high"])
def test_linear_layers_follow_matmuls_own_precision(precision, ours_win):
    a, b = torch.randn(2, 1024, 1024, device=DEVICE)
    torch.set_float32_matmul_precision(precision)
    try:
        with dropin():
            got = a @ b
    finally:
        torch.set_float32_matmul_precision("highest")
    (problem,) = run_by_us()
    assert ("tf32" in problem) == (precision == "high") == bool((got - a.double() @ b.double()).abs().max() > 5e-3)


@needs_gpu
def test_an_odd_vocabulary_is_padded(ours_win):
    layer = torch.nn.Linear(256, 5003, device=DEVICE, dtype=torch.bfloat16)
    x = torch.randn(2048, 256, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)

    def passes():
        y = layer(x)
        return y, *torch.autograd.grad(y, [x, layer.weight], y.detach())

    wanted = passes()
    with dropin():
        got = passes()
    assert_alike(got, wanted)
    assert any(name.startswith("padded_matmul") for name in at.choices().values())


@needs_gpu
def test_a_model_of_light_operators_alone_gets_the_hook_at_a_step(tmp_path):
    built = hook_build(OPERATORS.values()).library()
    program = """
    import time, torch
    from autotuned.dropin.hook.bridge import HOOK
    layer = torch.nn.Linear(1024, 1024, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters())
    while not at.autotune_status()["searches"]:
        layer(torch.ones(4096, 1024, device="cuda")).sum().backward()
        optimizer.step()
    print(json.dumps(HOOK.is_running))
    """
    (compiler := tmp_path / "compiler").write_text(f'#!/bin/bash\ncp {built} "${{@: -1}}"\n')
    compiler.chmod(0o755)
    assert programs.run(program, FLAGS_use_autotune="1", CXX=str(compiler), XDG_CACHE_HOME=str(tmp_path))
