"""Matrix products with `out=`, as the graphs of torch.compile call them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autotuned as at
from tests.support.dropin import assert_alike, dropin, our_frames, run_by_us, unsearched_kernels_of_ours
from tests.support.fusion import fused_count, fusing
from tests.support.light import DEVICE, HAS_GPU, light_operators


@pytest.fixture(autouse=True)
def products(monkeypatch, ours_win):
    with light_operators(monkeypatch, "matmul"):
        yield


def square():
    return torch.arange(32 * 32.0, device=DEVICE).view(32, 32).sin()


def test_it_shares_the_plain_calls_search():
    x, out = square(), square()
    with dropin():
        assert_alike(x @ x, torch.mm(x, x, out=out))
    assert at.autotune_status()["searches"] == len(run_by_us()) == 1


def test_the_hook_writes_just_the_result_and_autograd_sees_that(monkeypatch):
    x, memory, weight = square(), torch.ones(96, 32, device=DEVICE), square().requires_grad_()
    wanted, out = x @ x, memory[32:64]
    with unsearched_kernels_of_ours(monkeypatch):
        torch.mm(x, x, out=out)
        product = out.zero_() * weight
        assert our_frames(lambda: torch.mm(x, x, out=out)) == []
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward(x)
    assert_alike(memory, torch.cat([torch.ones_like(x), wanted, torch.ones_like(x)]))
    assert run_by_us()


def test_a_pending_norm_reads_its_input_before_a_product_overwrites_that(monkeypatch):
    def block(overwrites):
        y = norm(z := x @ x)
        if overwrites:
            torch.mm(x, x.t(), out=z)
        return F.relu(y), z

    x, norm = square(), nn.BatchNorm1d(32, device=DEVICE)
    with torch.no_grad():
        wanted = block(True)
        with fusing(monkeypatch, other_groups=["matmul"]):
            got = [block(overwrites) for overwrites in [False] * 8 + [True]]
            assert fused_count()
    assert_alike(got[-1], wanted)


@pytest.mark.parametrize("has_run_ours", [False, True])
def test_a_job_whose_sizes_vary_stops_signing_them_unless_ours_have_run(has_run_ours, monkeypatch):
    def product(rows):
        return torch.mm(x[:rows], x[:32], out=x.new_empty(rows, 32))

    x = square().repeat(10, 1)
    with unsearched_kernels_of_ours(monkeypatch) if has_run_ours else dropin(search=False):
        for rows in [*[1] * has_run_ours, *range(1, 300)]:
            product(rows)
        before = at.autotune_status()["hits"]
        got = product(1)
        assert at.autotune_status()["hits"] - before == has_run_ours
    assert_alike(got, x[:1] @ x[:32])


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.mm(x, x, out=torch.empty_like(x))

    @staticmethod
    def backward(context, gradient):
        return gradient @ gradient


def test_a_function_is_a_forward_pass_but_not_between_two_optimizers():
    x = square().requires_grad_()
    optimizers = [torch.optim.SGD([x], 0) for _ in range(2)]
    with dropin():
        for _ in range(5):
            Product.apply(x).backward(x.detach())
            optimizers[0].step()
            Product.apply(x.grad)
            optimizers[1].step()
        assert at.autotune_status()["step_id"] == 4


def test_a_subclass_as_out_sees_no_call_of_ours():
    class Strict(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *_):
            raise AssertionError(function)

    x, out = square(), square()
    scripted = torch.jit.CompilationUnit("def into(x, out) -> None:\n    torch.mm(x, x, out=out)\n")
    with dropin():
        scripted.into(x, out.as_subclass(Strict))
    assert run_by_us()
    assert_alike(out, x @ x)


PYTORCHS = {
    "to be resized": lambda x: torch.mm(x, x, out=x.new_empty(0)),
    "transposed": lambda x: torch.mm(x, x, out=x.new_empty(32, 32).t()),
    "with gaps": lambda x: torch.mm(x, x, out=x.new_empty(32, 64)[:, :32]),
    "misaligned": lambda x: torch.mm(x, x, out=x.new_empty(1025)[1:].view(32, 32)),
    "accumulating": lambda x: torch.addmm(total := square(), x, x, out=total),
    "holding the bias": lambda x: torch.addmm((total := square())[0], x[:1], x, out=total[:1]),
    "scaled": lambda x: torch.addmm(x[0], x, x, alpha=2, out=x.new_empty(32, 32)),
}


@pytest.mark.parametrize("call", PYTORCHS.values(), ids=PYTORCHS)
def test_other_results_are_pytorchs_to_write(call, caplog):
    wanted, x = call(square()), square()
    with dropin():
        got = [call(x), call(x)]
    assert all(torch.equal(each, wanted) and each.stride() == wanted.stride() for each in got)
    assert (run_by_us(), caplog.text) == (set(), "")


FAULTY = {
    "another dtype": lambda x: torch.mm(x, x, out=x.bfloat16()),
    "unequal sides": lambda x: torch.mm(x, x[:16], out=x.clone()),
    "a gradient": lambda x: torch.mm(x.requires_grad_(), x, out=square()),
}


@pytest.mark.parametrize("call", FAULTY.values(), ids=FAULTY)
def test_errors_are_pytorchs(call):
    with pytest.raises(RuntimeError) as wanted:
        call(square())
    with dropin(), pytest.raises(RuntimeError) as got:
        call(square())
    assert str(got.value) == str(wanted.value)


@pytest.mark.parametrize("mode", ["default", *["reduce-overhead"] * HAS_GPU])
def test_a_compiled_model_of_products_alone_runs_ours_and_has_its_steps_counted(mode, monkeypatch, tmp_path):
    def train(model, run):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            run(x).backward(gradient)
            optimizer.step()
        return [each.detach() for each in model.parameters()]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch._dynamo.reset()
    x, gradient = square(), square()[:, :16] / 32
    model = nn.Sequential(nn.Linear(32, 48, bias=False), nn.Linear(48, 16, bias=False)).to(DEVICE)
    wanted = train(twin := copy.deepcopy(model), twin)
    with dropin():
        got = train(model, torch.compile(model, mode=mode))
        assert at.autotune_status()["step_id"] == 4 or mode != "default"  # a replayed graph calls no operator
    assert_alike(got, wanted)
    assert len(run_by_us()) == 5
