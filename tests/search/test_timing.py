"""The race's arithmetic, on a clock that reports what each run returns."""

import itertools
import types

import pytest

from autotuned.search.timing import Race


def times_after(first, *elsewhere):
    race = Race(types.SimpleNamespace(time=lambda runs, calls: [(run(), 1.0) for run in runs], waiting_s=float))
    for name, time_us in enumerate(first):
        race.enter(name, lambda time_us=time_us: time_us)
    race.finish((), lambda: None)
    race.repeat_elsewhere([lambda name, times=times: lambda: times[name] for times in elsewhere])
    return pytest.approx([lane.time_us for lane in race.lanes.values()])


def test_a_finalist_is_judged_by_its_worst_placement():
    assert times_after((36, 37, 50), (39, 37), (36, 37)) == [39, 37, 50]
    assert times_after((39, 37, 50), (36, 37)) == [39, 37, 50]


def test_a_clock_that_slows_all_finalists_does_not_let_a_loser_pass_them():
    assert times_after((40, 41, 44), (48, 49.2)) == [40, 41, 44]


def test_one_that_the_finalists_losses_put_ahead_is_varied_too():
    assert times_after((36, 37, 38.5), (39, 37, 41), (36, 39.9, 38.5)) == [39, 39.9, 41]


@pytest.mark.parametrize("busy_for", [0, 1, 2])
def test_a_race_on_a_busy_machine_is_run_again_and_then_says_so(busy_for):
    waits = itertools.accumulate([0, 60 * (busy_for > 0), 0, 60 * (busy_for > 1)])
    times = types.SimpleNamespace(time=lambda runs, calls: [(run(), 1.0) for run in runs], waiting_s=waits.__next__)
    race = Race(times)
    race.enter("one", lambda: 100.0)
    race.finish((), lambda: None)
    assert len(list(waits)) == (0 if busy_for else 2)
    assert race.disturbed == (race.lanes["one"].spread_us > 0) == (busy_for == 2)
