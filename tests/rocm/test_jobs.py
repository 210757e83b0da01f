"""Whole processes on the double, with the real tuner and daemon."""

import json
import sys

import pytest

WINOGRAD = "unfused.v1/miopen.v1/winograd-53"
HEURISTIC = "unfused.v1/miopen.v1/implicit_gemm-107"


@pytest.fixture
def job(run):
    def job(*actions, **variables):
        output, events = run(sys.executable, "-m", "tests.rocm.job", *actions, **variables)
        assert [events[f"live {kind}"] for kind in ("descriptors", "events")] == [0, 0]
        assert events["live allocations"] == 3 * any("batch_norm" in action for action in actions)  # its constants
        assert events["ran under a policy"] == 0
        return json.loads(output), events

    return job


def test_a_second_process_runs_the_winner_with_no_find(job):
    (untuned, found, tuned), events = job("conv", "find", "conv")
    assert (untuned, tuned) == (HEURISTIC, WINOGRAD)
    assert found == [WINOGRAD, HEURISTIC, "unfused.v1/miopen.v1/gemm-91"]
    assert (events["Find"], events["solution 85"], events["miopenSetTuningPolicy"]) == (1, 0, 0)

    (choice,), events = job("conv", FLAGS_use_autotune="1")
    assert (choice, events["solution 53"], events["Find"]) == (WINOGRAD, 3, 0)


def test_a_search_starved_of_workspace_does_not_stick(job):
    assert job("find", FLAGS_conv_workspace_size_limit="0")[0] == [[HEURISTIC]]
    assert job("find")[0][0][0] == WINOGRAD


def test_a_policy_reaches_miopen_once_for_each_search_and_is_restored(job):
    _, events = job("conv", "conv:SEARCH", "find_batch_norm:SEARCH", "conv:SEARCH_DB_UPDATE", "conv")
    assert (events["Find"], events["convolution tuned"], events["batch norm tuned"]) == (2, 2, 1)
    assert events["policy set to 1"] == events["policy set to 3"] + events["policy set to 4"]


def test_miopen_find_enforce_counts_below_our_own_policy(job):
    (choice,), events = job("conv", MIOPEN_FIND_ENFORCE="search")
    assert (choice, events["convolution tuned"]) == (WINOGRAD, 1)
    (choice,), events = job("conv", MIOPEN_FIND_ENFORCE="DB_CLEAN", AUTOTUNED_POLICY="SEARCH")
    assert (choice, events["Find"]) == (WINOGRAD, 0)
    (choice,), events = job("conv", MIOPEN_FIND_ENFORCE="5")
    assert (choice, events["Find"]) == (HEURISTIC, 0)
    assert events["policy set to 5"] == events["policy set to 1"] > 0


def test_exhaustive_search_is_asked_of_miopen(job):
    _, events = job("conv", FLAGS_cudnn_exhaustive_search="1")
    assert (events["exhaustive Find"], events["convolution tuned"]) == (1, 1)


@pytest.mark.parametrize("old_release", [True])
def test_a_release_without_the_policy_works(job):
    answers, _ = job("conv:SEARCH", "find_batch_norm:SEARCH")
    assert answers == [HEURISTIC, ["miopen.v1/spatial-centred"]]
