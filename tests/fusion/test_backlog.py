"""Fusion rests while the device keeps up with the host, since it could then only slow the job."""

import contextlib
import itertools
import threading

import pytest
import torch
import torch.nn.functional as F

from autotuned.dropin.hook import bridge
from tests.fusion.programs import KINDS, Program
from tests.fusion.test_random_programs import assert_same, outcome
from tests.support.emulated_gpu import stream
from tests.support.fusion import fused_count, fusing
from tests.support.light import DEVICE, HAS_GPU

ROUND_CALLS = 16 * 34  # about how many norms go into one verdict
CALLS_A_STEP = 8


@contextlib.contextmanager
def pacing(monkeypatch, large_bytes=0, long_pause_ns=10**12):
    """Any backlog counts, and by default no pause is long, so that the speed of this machine decides nothing."""
    monkeypatch.setattr(bridge, "_LONG_PAUSE_NS", long_pause_ns)
    stream.synchronize()
    with fusing(monkeypatch, large_bytes, backlog_ns=1):
        yield
    stream.synchronize()


@pytest.fixture
def paced(monkeypatch):
    with pacing(monkeypatch):
        yield


def fall_behind():
    stream.enqueue(1e-3 if HAS_GPU else 1.0)  # only a real device takes that time


def is_fused(before_each_norm):
    """In one step."""
    before, x = fused_count(), torch.ones(4, 8, device=DEVICE)
    for _ in range(CALLS_A_STEP):
        before_each_norm()
        F.batch_norm(x.clone(), None, None, training=True).relu_()
    return fused_count() > before


def calls_until(fused, before_each_norm, most_rounds=30):
    steps = range(most_rounds * ROUND_CALLS // CALLS_A_STEP)
    return CALLS_A_STEP * next(step for step in steps if is_fused(before_each_norm) == fused)


def stays(fused, before_each_norm, rounds=3):
    return all(is_fused(before_each_norm) == fused for _ in range(rounds * ROUND_CALLS // CALLS_A_STEP))


def test_it_rests_while_the_device_keeps_up_and_fuses_while_that_is_behind(paced):
    calls_until(True, fall_behind)
    assert stays(True, fall_behind)
    calls_until(False, stream.synchronize)
    assert stays(False, stream.synchronize)
    assert calls_until(True, fall_behind) < 2 * ROUND_CALLS
    assert stays(True, fall_behind)


def test_a_job_that_waits_for_each_steps_result_goes_on_fusing(paced):
    calls = itertools.count()

    def wait_between_steps():
        (fall_behind if next(calls) % CALLS_A_STEP else stream.synchronize)()

    calls_until(True, wait_between_steps)
    assert stays(True, wait_between_steps, rounds=6)


def test_a_device_that_catches_up_during_a_long_pause_is_no_reason_to_rest(monkeypatch):
    with pacing(monkeypatch, long_pause_ns=1):
        calls_until(True, stream.synchronize)
        assert stays(True, stream.synchronize, rounds=2)


def test_small_norms_help_to_see_that_the_device_keeps_up(monkeypatch):
    with pacing(monkeypatch, large_bytes=4 * 8 * 4):
        calls_until(True, stream.synchronize)
        for _ in range(2 * ROUND_CALLS):
            stream.synchronize(), F.batch_norm(torch.ones(2, 8, device=DEVICE), None, None, training=True)
        assert not is_fused(stream.synchronize)


def test_validation_rests_apart_from_training(paced):
    calls_until(True, fall_behind)
    with torch.no_grad():
        calls_until(True, stream.synchronize), calls_until(False, stream.synchronize)
    assert is_fused(fall_behind)
    with torch.no_grad():
        assert not is_fused(fall_behind)


@pytest.mark.parametrize("trains", [True, False])
def test_where_the_device_keeps_up_only_with_fusion_training_mostly_fuses_and_inference_rests(trains, paced):
    with torch.set_grad_enabled(trains):
        spells = [(calls_until(True, fall_behind), calls_until(False, stream.synchronize)) for _ in range(3)]
    resting, fused = zip(*spells, strict=True)
    growing, short = (fused, resting) if trains else (resting, fused)
    assert growing[0] < growing[1] < growing[2] > 2 * max(short)


@pytest.mark.parametrize("name", ["residual", "silu", "group", "conv"])
def test_a_step_in_which_a_rest_begins_or_ends_gives_pytorchs_results(name, monkeypatch):
    kind = KINDS[name]
    program, mode = Program(kind, 0, blocks=6), "infer" if kind.convolves else "train"
    wanted = outcome(program, mode)[0]

    def step_is_fused():
        before = fused_count()
        assert_same(outcome(program, mode)[0], wanted, kind, name)
        return fused_count() > before

    def pace_both_passes(block, inputs):
        """A GPU that other processes use would not keep up from one block to the next."""
        pace()
        if inputs[0].requires_grad:
            inputs[0].register_hook(lambda gradient: pace())

    for block in program.blocks:
        block.register_forward_pre_hook(pace_both_passes)
    with pacing(monkeypatch):
        for fused in (True, False, True):
            pace = fall_behind if fused else stream.synchronize
            assert any(step_is_fused() == fused for _ in range(500))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_looking_at_the_device_does_not_spoil_another_threads_capture(paced):
    calls_until(True, fall_behind), stays(True, fall_behind, rounds=1)
    ones, graph = torch.ones(8, device=DEVICE), torch.cuda.CUDAGraph()
    x, (begun, worked) = torch.ones(4, 8, device=DEVICE), (threading.Event(), threading.Event())

    def capture():
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(), ones.add_(1), begun.set(), worked.wait(), graph.capture_end()

    torch.cuda.synchronize()
    (thread := threading.Thread(target=capture)).start()
    try:
        assert begun.wait(60)
        for _ in range(ROUND_CALLS // 2):
            F.batch_norm(x.clone(), None, None, training=True).relu_()
    finally:
        worked.set(), thread.join()
    graph.replay()
    assert ones.tolist() == [2] * 8


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_an_input_on_the_cpu_gets_pytorchs_error(paced):
    for _ in range(100):
        with pytest.raises(RuntimeError, match="same device"):
            F.layer_norm(torch.ones(4, 8), (8,), torch.ones(8, device=DEVICE))
