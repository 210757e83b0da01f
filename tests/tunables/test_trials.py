"""Trials leave the caller's data alone, and a config that is wrong for a call does not run on it."""

import dataclasses
import importlib.util
import logging
import threading
import time
import types

import numpy as np
import pytest
import torch

import autotuned as at
from autotuned.runtime.process import process
from tests.support.calls import searches

TOTAL = None
STEPS = [{"step": 1}, {"step": 2}]
SHORTCUTS = [{"shortcut": False}, {"shortcut": True}]
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_cupy(values):
    return pytest.importorskip("cupy").asarray(values)


def on_cuda(values):
    return torch.as_tensor(values, device="cuda")


ARRAYS = [np.array, torch.tensor, pytest.param(on_cuda, marks=GPU), pytest.param(on_cupy, marks=GPU)]


@pytest.fixture(autouse=True)
def switch_on(cache_dir):
    at.set_flags({"FLAGS_use_autotune": True})


def only_state():
    (state,) = process().problems.all()
    return state


def rejections():
    return [trial.rejected for trial in only_state().stored.record.trials if trial.rejected]


def head_sum(x, *, shortcut):
    """The shortcut is faster, and right only if all past the first two elements sums to zero."""
    if shortcut:
        return x[:2].sum()
    time.sleep(0.005)
    return x.sum()


@pytest.mark.parametrize("array", ARRAYS)
def test_arrays_in_any_container_are_written_once(array):
    holder = dataclasses.make_dataclass("Holder", ["total"])

    @at.tunable(group="add", configs=STEPS)
    def add(direct, listed, *, named, step):
        for total in (direct, listed[0], named["inner"].total):
            total += 1
        listed.append(None)

    totals = [array([1.0, 2.0]) for _ in range(3)]
    listed = [totals[1]]
    add(totals[0], listed, named={"inner": holder(totals[2])})
    assert [total.tolist() for total in totals] == [[2, 3]] * 3
    assert (len(listed), searches(), rejections()) == (2, 1, [])


def test_a_methods_object_is_written_once():
    class Slotted:
        __slots__ = ("total",)

    class Accumulator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.calls, self.inner, self.lock, self.log = 0, Slotted(), threading.Lock(), logging.getLogger("a test")
            self.inner.total, self.space = np.zeros(2), types.SimpleNamespace(owner=self, total=np.zeros(2))

        @at.tunable(group="add", configs=STEPS)
        def forward(self, x, *, step):
            assert self.log is logging.getLogger("a test")
            with self.lock:
                self.total += x
                self.inner.total += 1
                self.space.total += 1
                self.calls += 1

    (model := Accumulator())(torch.tensor([1.0, 2.0]))
    assert [holder.total.tolist() for holder in (model, model.inner, model.space)] == [[1, 2], [1, 1], [1, 1]]
    assert (model.calls, searches(), rejections()) == (1, 1, [])


def test_arrays_that_the_function_names_are_written_once(monkeypatch):
    monkeypatch.setitem(globals(), "TOTAL", np.zeros(2))
    enclosed = np.zeros(2)

    @at.tunable(group="add", configs=STEPS)
    def add(x, factor=2, *, offset=1, step):
        np.add(TOTAL, x, out=TOTAL)
        enclosed[:] += factor * x + offset * step

    add(np.array([1.0, 2.0]))
    assert (TOTAL.tolist(), enclosed.tolist(), len(rejections())) == ([1, 2], [3, 5], 1)


def test_arrays_that_only_a_nested_function_names_are_written_once(monkeypatch):
    monkeypatch.setitem(globals(), "TOTAL", np.zeros(2))

    @at.tunable(group="add", configs=STEPS)
    def add(x, *, step):
        def accumulate():
            return np.add(TOTAL, x, out=TOTAL).sum()

        return accumulate()

    assert add(np.array([1.0, 2.0])) == 3
    assert (TOTAL.tolist(), searches(), rejections()) == ([1, 2], 1, [])


def test_arrays_in_the_programs_other_modules_are_written_once(tmp_path):
    (path := tmp_path / "tally.py").write_text(
        "import numpy as np\nSUM, COUNT, OTHER = np.zeros((3, 2))\n"
        "def count(): COUNT[:] += 1\ndef count_other(): OTHER[:] += 1"
    )
    spec = importlib.util.spec_from_file_location("tally", path)
    spec.loader.exec_module(tally := importlib.util.module_from_spec(spec))
    count_other = tally.count_other

    @at.tunable(group="add", configs=STEPS)
    def add(x, *, step):
        tally.SUM += x
        tally.count()
        count_other()

    add(np.array([1.0, 2.0]))
    assert [each.tolist() for each in (tally.SUM, tally.COUNT, tally.OTHER)] == [[1, 2], [1, 1], [1, 1]]
    assert (searches(), rejections()) == (1, [])


def test_a_decorated_function_and_its_helper_write_once_to_what_they_name():
    buffers = {"total": np.zeros(2)}

    def helper(x):
        buffers["total"] += x

    @at.tunable(group="add", configs=STEPS)
    @torch.no_grad()
    def add(x, *, step):
        helper(x)
        return buffers["total"].sum()

    assert add(np.array([1.0, 2.0])) == 3
    assert (buffers["total"].tolist(), searches(), rejections()) == ([1, 2], 1, [])


@pytest.mark.parametrize("array", ARRAYS)
def test_copies_overlap_as_the_arguments_do(array):
    seen = set()

    @at.tunable(group="overlap", configs=STEPS)
    def overwrite(whole, part, *, step):
        whole[2] = 9
        seen.add(tuple(part.tolist()))

    whole = array([0.0, 1.0, 2.0, 3.0, 4.0])
    overwrite(whole, whole[2::2])
    assert (seen, searches()) == ({(9, 4)}, 1)


@pytest.mark.parametrize("array", ARRAYS)
def test_a_config_that_writes_what_the_default_does_not_is_rejected(array):
    @at.tunable(group="scribble", configs=STEPS)
    def scribble(x, *, step):
        x[0] += step - 1
        return x[1] * 2

    x = array([1.0, 2.0])
    scribble(x)
    assert x.tolist() == [1, 2]
    assert "disagrees" in rejections()[0]


def test_trials_leave_gradients_alone():
    @at.tunable(group="backward", configs=STEPS)
    def backward(weight, *, step):
        (2 * weight).sum().backward()

    weight = torch.tensor([1.0, 2.0], requires_grad=True)
    backward(weight)
    assert (weight.grad.tolist(), searches(), rejections()) == ([2, 2], 1, [])


@pytest.mark.parametrize("array", ARRAYS)
def test_zeros_in_the_first_call_do_not_let_a_wrong_config_win(array):
    total = at.tunable(group="total", configs=SHORTCUTS)(head_sum)
    total(array([0.0] * 4))
    assert total(array([1.0, 2.0, 3.0, 4.0])) == 10
    assert "random values" in rejections()[0]


def test_a_winner_does_not_run_on_a_call_that_valid_refuses():
    def is_valid(x, shortcut):
        return not shortcut or len(x) == 2

    total = at.tunable(group="total", configs=SHORTCUTS, key=lambda x: 0, valid=is_valid)(head_sum)
    assert [total(np.arange(1.0, size + 1)) for size in (2, 2, 4, 2, 4)] == [3, 3, 10, 3, 10]
    assert (only_state().running.name, searches()) == ("config/shortcut=True", 1)


def test_a_closure_does_not_trust_the_winner_of_another():
    def summer(length):
        return at.tunable(group="total", configs=SHORTCUTS)(lambda x, shortcut: head_sum(x[:length], shortcut=shortcut))

    x = np.arange(1.0, 5)
    assert summer(2)(x) == 3
    assert list(at.choices().values()) == ["config/shortcut=True"]
    assert summer(4)(x) == 10


def test_a_stored_winner_that_nothing_vouches_for_is_checked():
    at.tunable(group="total", configs=SHORTCUTS)(head_sum)(np.array([1.0, 2.0, 0.0]))
    record = only_state().stored.record
    trials = tuple(dataclasses.replace(trial, vetted=False) for trial in record.trials)
    process().problems.client.submit(dataclasses.replace(record, trials=trials, generation=record.generation + 1))
    assert at.tunable(group="total", configs=SHORTCUTS)(head_sum)(np.array([1.0, 2.0, 3.0])) == 6
