"""Running the same PyTorch code with and without the drop-in."""

import contextlib
import os
import sys

import torch
from torch import nn

import autotuned as at
import autotuned.torch
from autotuned.runtime.process import SIGHTINGS, Process, process

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 8e-3, torch.bfloat16: 5e-2}


@contextlib.contextmanager
def dropin(search=True):
    """Every problem is searched at its first call."""
    autotuned.torch.enable(search=search)
    try:
        with at.tuning_policy("SEARCH" if search else "NONE"):
            yield
    finally:
        autotuned.torch.disable()


@contextlib.contextmanager
def unsearched_kernels_of_ours(monkeypatch):
    """Our heuristic choice runs where PyTorch's kernel would: thousands of problems, and no search."""
    with monkeypatch.context() as patch:
        patch.setattr("autotuned.dropin.route.stock_family", lambda *_: None)
        patch.setattr(Process, "_set_wakes", lambda _: setattr(SIGHTINGS, "wakes_on_new", True))
        with dropin(search=False):
            process().policy_changed()
            yield


def run_by_us():
    """The problems, as text, for which a kernel of ours runs."""
    return {str(state.subject) for state in process().problems.all() if state.running and state.running.run}


def assert_alike(got, wanted, note="", tolerance=None):
    """The same shape, dtype and strides, and values that differ by rounding."""
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair, note, tolerance)
    elif wanted is None:
        assert got is None, note
    else:
        assert (got.shape, got.dtype, got.device) == (wanted.shape, wanted.dtype, wanted.device), note
        assert got.stride() == wanted.stride() or not wanted.numel(), note
        if wanted.numel():
            scale = wanted.abs().max().double() + 1
            assert (got.double() - wanted.double()).abs().max() <= (tolerance or TOLERANCE[wanted.dtype]) * scale, note


def small_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )


def our_frames(work):
    """The functions of ours that Python runs during `work`, on this thread."""
    seen, package = [], os.path.dirname(at.__file__)
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)
    return [code.co_name for code in seen if code.co_filename.startswith(package)]
