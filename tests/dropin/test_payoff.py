"""Which problems the drop-in searches by default, and when."""

import time

import pytest
import torch

import autotuned as at
import autotuned.torch
from autotuned.runtime.process import SIGHTINGS, process, shut_down
from tests.support.calls import searches


@pytest.fixture
def layer(device, monkeypatch):
    """Large enough to repay a search when it is called all the time."""
    monkeypatch.setattr(SIGHTINGS, "calm_s", 0.05)
    autotuned.torch.enable()
    return torch.nn.Conv2d(16, 16, 3, bias=False, device=device)


def train(layer, sides):
    optimizer = torch.optim.SGD(layer.parameters(), lr=0)
    for side in sides:
        layer(layer.weight.new_ones(4, 16, side, side)).sum().backward()
        before = searches()
        optimizer.step()
        yield searches() - before


def until(condition, work):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        work()


def test_a_problem_of_every_step_is_searched_at_a_steps_end(layer):
    at_ends = list(train(layer, [32] * 2))
    assert at_ends == [0, 0]
    until(lambda: searches() == 2, lambda: at_ends.extend(train(layer, [32])))
    assert sum(at_ends) == 2


def test_sizes_that_change_with_every_step_are_not_searched(layer):
    assert sum(train(layer, range(8, 68))) == searches() == 0


def test_a_size_of_every_other_step_is_searched(layer):
    until(lambda: searches() == 4, lambda: list(train(layer, [32, 36])))


def test_validation_after_training_is_tuned(layer):
    until(lambda: searches() == 2, lambda: list(train(layer, [32] * 12)))
    with torch.no_grad():
        until(lambda: searches() == 3, lambda: layer(layer.weight.new_ones(2, 16, 40, 40)))


def test_a_later_job_runs_stored_winners_from_its_first_step(layer):
    until(lambda: searches() == 2, lambda: list(train(layer, [32])))
    shut_down()
    list(train(layer, [32]))
    assert (at.autotune_status()["tuned_rate"], searches()) == (1, 0)


def test_the_costliest_problem_goes_first(monkeypatch):
    monkeypatch.setattr("autotuned.runtime.scheduler._TURN_S", 0)
    autotuned.torch.enable()
    w = torch.ones(32, 32, 3, 3, requires_grad=True)

    def step():
        for side in (24, 160, 32):
            torch.conv2d(torch.ones(1, 32, side, side), w)
        at.step()

    until(searches, step)
    assert [state.subject.problem.input[2] for state in process().problems.all() if state.searched] == [160]


def test_settle_tunes_calls_that_never_reached_python():
    autotuned.torch.enable()
    for length in range(4, 84):
        torch.conv1d(torch.ones(1, 1, length), torch.ones(1, 1, 3))
    assert len(process().problems.all()) < 80
    assert at.settle()
    assert searches() == 80
