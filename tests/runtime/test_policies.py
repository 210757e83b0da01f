import math

import pytest

import autotuned as at
from autotuned import TuningPolicy
from autotuned.runtime.process import process, shut_down
from tests.support.calls import convolve, operands, problem, searches


def stored():
    (entry,) = process().problems.all()
    return process().client.lookup(entry.subject.key)


def as_a_later_process():
    shut_down()


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("switch", [True, False])
@pytest.mark.parametrize("policy", list(TuningPolicy))
def test_the_table_of_policies(policy, switch, has_record):
    if has_record:
        at.Handle("cpu").find(problem())
        as_a_later_process()
    at.set_flags({"FLAGS_use_autotune": switch})
    with at.tuning_policy(policy):
        for _ in range(3):
            convolve()
    expected = {
        TuningPolicy.NONE: switch and not has_record,
        TuningPolicy.DB_UPDATE: switch,
        TuningPolicy.SEARCH: not has_record,
        TuningPolicy.SEARCH_DB_UPDATE: True,
        TuningPolicy.DB_CLEAN: False,
    }[policy]
    assert searches() == expected
    assert (stored().record is not None) == (policy != TuningPolicy.DB_CLEAN and (has_record or expected))


def test_again_is_once_for_each_setting_of_the_policy():
    for count in (1, 2):
        with at.tuning_policy("search_db_update"):
            convolve()
            convolve()
        assert (searches(), stored().generation) == (count, count)


def test_a_block_outranks_the_handle_which_outranks_the_environment():
    at.set_flags({"AUTOTUNED_POLICY": "DB_CLEAN"})
    handle = at.Handle("cpu")
    handle.tuning_policy = TuningPolicy.SEARCH
    with at.tuning_policy(TuningPolicy.DB_UPDATE):
        handle.execute(problem(), *operands())
    assert searches() == 0
    with at.tuning_policy(TuningPolicy.NONE):
        handle.execute(problem(), *operands())
    assert stored().record
    handle.tuning_policy = TuningPolicy.NONE
    (heuristic,) = handle.find(problem())
    assert math.isnan(heuristic.time_us)
    assert stored().record is None


def test_search_ignores_the_window_the_budget_and_the_step():
    at.set_flags({"AUTOTUNED_BUDGET_S": 0, "AUTOTUNED_TUNING_RANGE": (5, 6)})
    at.step()
    with at.tuning_policy(TuningPolicy.SEARCH):
        convolve()
    assert searches() == 1


def test_frozen_mode_overrides_every_policy():
    at.Handle("cpu").find(problem())
    at.set_flags({"AUTOTUNED_FROZEN": True, "FLAGS_use_autotune": True})
    for policy in TuningPolicy:
        with at.tuning_policy(policy):
            convolve()
    assert (searches(), stored().generation) == (1, 1)
    with pytest.raises(at.CacheMiss, match="x=1x4x7x7"):
        convolve(7)
    with pytest.raises(at.CacheMiss):
        at.Handle("cpu").find(problem(7))


def test_later_processes_time_again_until_the_threshold():
    at.set_flags({"FLAGS_use_autotune": True, "AUTOTUNED_THRESHOLD": 2})
    counts = []
    while not counts or counts[-1]:
        as_a_later_process()
        convolve()
        convolve()
        counts.append(searches())
    assert counts[:2] == [1, 1]
    assert set(counts[:-1]) == {1}
    assert stored().record.wins == 2 or stored().generation == 20


def test_a_bad_policy_is_refused():
    with pytest.raises(ValueError, match="tuning_policy"):
        at.Handle("cpu").tuning_policy = 0
