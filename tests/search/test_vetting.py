"""The checks beyond a right sum, in a search and when a stored winner is loaded."""

import dataclasses

import numpy as np
import pytest

import autotuned as at
from autotuned.devices.registry import get_device
from autotuned.runtime.process import process
from autotuned.search.vetting import WHOLE_CHIP
from tests.support.calls import problem, searches
from tests.support.tampering import FAULTS, RIGHT, Offer, Tampered, choice, record


def spreading(out, before, workspace):
    if not np.isfinite(out[:-1]).all():
        out[:-1] = np.nan


def hiding(out, before, workspace):
    np.nan_to_num(out[:-1], copy=False)


def tuned(offer, tamper):
    """A store whose winner is a candidate that has since become `tamper`."""
    offer(Offer("f", heuristic=(RIGHT, 0, 40), fast=(RIGHT,)))
    at.Handle("cpu").find(problem())
    return lambda: offer(Offer("f", heuristic=(RIGHT, 0, 40), fast=(tamper,)))


def as_the_first_release_stored_it():
    trials = tuple(dataclasses.replace(trial, vetted=False) for trial in record().trials)
    process().client.submit(dataclasses.replace(record(), generation=2, trials=trials))


@pytest.mark.parametrize(("tamper", "reason"), [(spreading, "spreads one NaN"), (hiding, "turns NaN into a number")])
def test_a_candidate_that_treats_a_nan_differently_is_rejected(offer, tamper, reason):
    offer(Offer("f", heuristic=(RIGHT, 0, 40), fast=(tamper,)))
    # The heuristic's choice must leave some results finite.
    found = at.Handle("cpu").find(problem(8))
    assert [result.name for result in found] == ["f/heuristic"]
    assert any(reason in (trial.rejected or "") for trial in record(8).trials)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_old_winner_that_needs_the_whole_chip_runs_only_in_frozen_mode(offer, monkeypatch, frozen):
    restart = tuned(offer, RIGHT)
    as_the_first_release_stored_it()
    restart()
    monkeypatch.setattr(get_device("cpu"), "needs_whole_chip", lambda run, time_us: run.func.__self__.repeats == 1)
    at.set_flags({"AUTOTUNED_FROZEN": frozen})
    assert (choice(), searches()) == ("f/fast" if frozen else "f/heuristic", 0)
    assert (WHOLE_CHIP in [trial.rejected for trial in record().trials]) != frozen


def test_an_old_winner_is_checked_once_for_all_processes(offer):
    restart = tuned(offer, RIGHT)
    as_the_first_release_stored_it()
    for _ in range(2):
        restart()
        assert (choice(), searches(), record().generation) == ("f/fast", 0, 3)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_winner_whose_code_has_changed_is_checked_again(offer, monkeypatch, frozen):
    monkeypatch.setattr(Tampered, "artifacts", lambda self: {"code": b"as it was searched"})
    restart = tuned(offer, FAULTS["far-end"][0])
    monkeypatch.setattr(Tampered, "artifacts", lambda self: {"other code": b"as it is now"})
    restart()
    at.set_flags({"AUTOTUNED_FROZEN": frozen})
    assert choice() == "f/heuristic"


@pytest.mark.parametrize("disturbed", [False, True])
def test_a_disturbed_search_is_made_again_by_the_next_job(offer, monkeypatch, disturbed):
    restart = tuned(offer, RIGHT)
    process().client.submit(dataclasses.replace(record(), generation=2, wins=int(not disturbed)))
    restart()
    at.set_flags({"FLAGS_use_autotune": True, "AUTOTUNED_THRESHOLD": 1})
    assert (choice(), searches()) == ("f/fast", disturbed)


def test_a_rejection_that_was_timed_does_not_change_a_repeatable_choice(offer, monkeypatch):
    offer(Offer("f", heuristic=(RIGHT,), other=(RIGHT, 0, 40)))
    monkeypatch.setattr(get_device("cpu"), "needs_whole_chip", lambda run, time_us: run.func.__self__.repeats == 1)
    at.set_flags({"FLAGS_cudnn_deterministic": True})
    at.Handle("cpu").find(problem())
    assert WHOLE_CHIP in [trial.rejected for trial in process().problems.all()[0].stored.record.trials]
    assert choice() == "f/heuristic"
