"""Programs that do anything at all to the tensors of a fused chain get what they get from PyTorch alone."""

import copy
import os

import pytest
import torch
from torch import nn

from tests.fusion.programs import KINDS, MODES, Kind, Meddler, Program
from tests.support.fusion import distance, fused_calls, fused_count, fusing

ROUNDS = int(os.environ.get("ROUNDS", 12))
LEARNING_STEPS = 6
ACTIVATIONS = [
    *(
        make(inplace=inplace)
        for make in (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.Hardswish)
        for inplace in (False, True)
    ),
    *map(nn.GELU, ("none", "tanh")),
]


def outcome(program, mode, seed=None):
    """A copy takes the step, since the meddler may change parameters."""
    meddler = Meddler(seed, 0.12 * (seed is not None))
    try:
        return copy.deepcopy(program).step(mode, meddler), meddler.actions
    except RuntimeError as error:
        if "inplace" not in str(error).lower():
            raise
        return [], meddler.actions


def assert_same(got, wanted, kind, note):
    assert len(got) == len(wanted), note
    for number, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        assert (ours is None) == (theirs is None), (number, note)
        if ours is not None:
            assert (ours.shape, ours.stride(), ours.dtype) == (theirs.shape, theirs.stride(), theirs.dtype), note
            assert distance(ours, theirs) < (2e-3 if kind.dtype == torch.float32 else 6e-2) * (1 + kind.convolves), (
                number,
                note,
            )


def fused_in_a_steady_step(kind, mode, monkeypatch, blocks=3):
    """The calls by chain. Every step on the way must give PyTorch's results."""
    program = Program(kind, 0, blocks)
    wanted = outcome(program, mode)[0]
    with fusing(monkeypatch):
        for _ in range(2 * LEARNING_STEPS):
            before = fused_calls()
            assert_same(outcome(program, mode)[0], wanted, kind, kind)
        return fused_calls() - before


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.convolves])
def test_in_inference_a_convolution_takes_in_its_chain(name, monkeypatch):
    ((chain, calls),) = fused_in_a_steady_step(KINDS[name], "infer", monkeypatch).items()
    assert (chain[:21], calls) == ("chain conv+batch_norm", 3)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if not kind.convolves])
def test_an_undisturbed_program_has_all_its_chains_fused(name, monkeypatch):
    calls = fused_in_a_steady_step(KINDS[name], "train", monkeypatch)
    # The last block of "skip" has one gradient and no activation, so there is nothing to fuse.
    assert calls.total() == 6 - (name == "skip"), calls


@pytest.mark.parametrize(("adds", "dtype"), [("", torch.float16), ("into", torch.float32)], ids=["alone", "after_add"])
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_every_activation_is_fused_in_each_of_many_equal_blocks(activation, adds, dtype, monkeypatch):
    """The hook can't tell the later blocks apart, and their backward passes come only after all of them."""
    calls = fused_in_a_steady_step(Kind(nn.BatchNorm2d, activation, dtype, adds), "train", monkeypatch, blocks=5)
    assert calls.total() == 10, calls


@pytest.mark.parametrize("name", KINDS)
def test_meddling_programs_get_pytorchs_results(name, rng, monkeypatch):
    modes = ["infer"] if KINDS[name].convolves else MODES
    cases = [(Program(KINDS[name], seed), modes[rng.integers(len(modes))], seed) for seed in range(ROUNDS)]
    wanted, disturbed_while_fused = [outcome(*case) for case in cases], 0
    with fusing(monkeypatch):
        for (program, mode, seed), (theirs, actions) in zip(cases, wanted, strict=True):
            # Each size is new to the hook, which has grown wary of the places that misled it.
            for _ in range(LEARNING_STEPS):
                outcome(program, mode)
            before = fused_count()
            assert_same(outcome(program, mode, seed)[0], theirs, KINDS[name], (mode, seed, actions))
            disturbed_while_fused += bool(actions) and fused_count() > before
    assert disturbed_while_fused >= ROUNDS // 3
