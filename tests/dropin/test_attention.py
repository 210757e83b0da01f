"""The choice of attention's backend, which the drop-in makes on an NVIDIA GPU."""

import contextlib
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import autotuned as at
import autotuned.torch
from autotuned.runtime.process import process
from tests.support.commands import run
from tests.support.dropin import assert_alike, dropin, our_frames

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def tokens(length=64, heads=4, tokens_first=True):
    x = torch.randn(2, length, heads, 64, device="cuda", dtype=torch.float16).transpose(1, 2)
    return (x if tokens_first else x.contiguous()).requires_grad_()


def backend_of(y):
    return next(name for name in ("cudnn", "flash", "efficient", "") if name in y.grad_fn.name().lower())


def passes(qkv, **options):
    y = F.scaled_dot_product_attention(*qkv, **options)
    return y, *(each.contiguous() for each in torch.autograd.grad(y, qkv, qkv[0].detach()))


def attention_states():
    return [state for state in process().problems.all() if state.subject.key.group == "aten::attention"]


def pin(state, backend):
    name = next(trial.name for trial in state.stored.record.trials if trial.name.endswith(backend))
    run("pin", state.subject.key.id, name)
    process().problems.refresh(state, always=True)


MASKS = {
    "plain": lambda length: {},
    "causal": lambda length: {"is_causal": True},
    "padding": lambda length: {"attn_mask": torch.arange(length, device="cuda").expand(2, 1, 1, length) < length - 5},
    "bias": lambda length: {"attn_mask": torch.randn(1, 4, length, length, device="cuda", dtype=torch.float16)},
    "grouped": lambda length: {"enable_gqa": True},
}


@pytest.mark.parametrize(("kind", "tokens_first"), [*itertools.product(MASKS, [True]), ("causal", False)])
def test_every_backend_that_may_win_gives_pytorchs_results_and_strides(kind, tokens_first):
    qkv = [tokens(61, 2 if kind == "grouped" and name != "q" else 4, tokens_first) for name in "qkv"]
    wanted = passes(qkv, **(options := MASKS[kind](61)))
    with dropin():
        assert_alike(passes(qkv, **options), wanted)
        (state,) = attention_states()
        assert not [trial for trial in state.stored.record.trials if trial.rejected]
        for backend in state.subject.problem.backends[1:]:
            pin(state, backend)
            got = [passes(qkv, **options) for _ in range(2)]
            assert_alike(got, [wanted] * 2)
            assert backend_of(got[1][0]) == backend
            assert our_frames(lambda: F.scaled_dot_product_attention(*qkv, **options)) == []


def test_only_allowed_backends_run_and_a_search_draws_no_random_number():
    qkv = [tokens() for _ in "qkv"]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION), dropin():
        assert backend_of(F.scaled_dot_product_attention(*qkv)) == "efficient"
    assert not attention_states()
    autotuned.torch.enable()
    F.scaled_dot_product_attention(*qkv, dropout_p=0.5)
    before = torch.cuda.get_rng_state()
    at.settle()
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert at.autotune_status()["searches"] == 1


def test_lengths_that_vary_need_no_plans_until_one_recurs():
    if backend_of(F.scaled_dot_product_attention(*[tokens(heads=5)] * 3)) != "cudnn":
        pytest.skip("PyTorch does not pick cuDNN here")
    autotuned.torch.enable()
    backends = [backend_of(F.scaled_dot_product_attention(*[tokens(length, 5)] * 3)) for length in range(40, 50)]
    assert backends == ["cudnn"] * 3 + ["efficient"] * 7
    at.set_flags({"AUTOTUNED_BUDGET_S": 0})
    for _ in range(6):
        y = F.scaled_dot_product_attention(*[tokens(49, 5)] * 3)
        at.step()
    assert backend_of(y) == "cudnn"


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("meanwhile", ["a step", "disabling"])
def test_a_checkpoint_is_recomputed_by_the_backend_that_ran_it(reentrant, meanwhile):
    x, results = tokens(heads=6 + reentrant + 2 * (meanwhile == "a step")), []

    def block(x):
        y = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        results.append(y.detach())
        return y

    def forward():
        torch.manual_seed(0)
        return checkpoint(block, x, use_reentrant=reentrant, **({} if reentrant else {"early_stop": False})).sum()

    with contextlib.ExitStack() as stack:
        stack.enter_context(dropin())
        forward().backward()
        (state,) = attention_states()
        pin(state, state.subject.problem.backends[-1]), at.step(), results.clear()
        loss = forward()
        if meanwhile == "disabling":
            stack.close()
        else:
            pin(state, "aten::attention"), at.step()
            forward().backward()
        loss.backward()
        assert all(torch.equal(each, results[0]) for each in results)
        first = results[0]
        pin(state, "aten::attention"), at.step()
        forward().backward()
    assert not torch.equal(results[-1], first)  # with nothing left to recompute, the backend does change


def test_the_backward_pass_may_run_outside_the_block_that_restricted_the_backends():
    x, results = tokens(heads=2), []

    def block(x):
        results.append(F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
        return results[-1]

    # Without its cuDNN, PyTorch picks flash both inside the block and outside.
    inside = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    with sdpa_kernel([*inside, SDPBackend.MATH]), dropin():
        for _ in range(2):
            with sdpa_kernel(inside):
                loss = checkpoint(block, x, use_reentrant=True).sum()
            with torch.backends.cudnn.flags(enabled=False):
                loss.backward()
            pin(*attention_states(), "efficient"), at.step()
    assert backend_of(results[-1]) == "efficient"
    assert torch.equal(*results[-2:])


def test_a_pass_that_is_repeated_with_gradients_drops_the_same_elements():
    qkv, results = [tokens(heads=3) for _ in "qkv"], []
    with dropin():
        for _ in range(2):
            for gradients in (False, True):
                torch.manual_seed(0)
                with torch.set_grad_enabled(gradients):
                    results.append(F.scaled_dot_product_attention(*qkv, dropout_p=0.5))
                pin(*attention_states(), "efficient")
            assert torch.equal(*results[-2:])
            at.step()
    assert backend_of(results[3]) == "efficient"


def test_the_compiler_and_vmap_get_pytorchs_choice():
    qkv = [tokens() for _ in "qkv"]
    wanted = F.scaled_dot_product_attention(*qkv)
    with dropin():
        compiled = torch.compile(F.scaled_dot_product_attention, backend="aot_eager")(*qkv)
        mapped = torch.vmap(F.scaled_dot_product_attention)(*(each.detach()[None] for each in qkv))[0]
    assert_alike((compiled.contiguous(), mapped.contiguous()), [wanted.contiguous()] * 2)
