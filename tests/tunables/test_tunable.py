import dataclasses
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import autotuned as at
from autotuned.runtime.process import process
from tests.support import programs
from tests.support.calls import searches

DELAYS = [{"delay": 0.02}, {"delay": 0.0}, {"delay": 0.04}]
X = np.arange(4.0)


@pytest.fixture(autouse=True)
def switch_on(cache_dir):
    at.set_flags({"FLAGS_use_autotune": True})


def double(x, *, delay):
    time.sleep(delay)
    return 2 * x


def choice():
    (name,) = at.choices().values()
    return name


def reasons():
    (entry,) = process().problems.all()
    return {trial.name: trial.rejected for trial in entry.stored.record.trials}


def test_the_fastest_config_is_found_once_and_counted_in_its_group():
    tuned = at.tunable(group="double", configs=DELAYS, key=lambda x: x.shape)(double)
    for _ in range(3):
        assert (tuned(X) == 2 * X).all()
    assert (choice(), searches(), tuned.__name__) == ("config/delay=0.0", 1, "double")
    counters = process().ledger.counters["double"]
    assert (counters.hits, counters.misses, counters.tuned) == (2, 1, 3)


def test_without_the_switch_the_default_runs_until_a_policy_asks():
    at.set_flags({"FLAGS_use_autotune": False})
    tuned = at.tunable(group="double", configs=DELAYS)(double)
    tuned(X)
    assert choice() == "config/delay=0.02"
    with at.tuning_policy(at.TuningPolicy.SEARCH):
        tuned(X)
    assert choice() == "config/delay=0.0"


def test_dtype_key_source_version_and_configs_each_make_a_new_key():
    def triple(x, *, delay):
        return 3 * x

    quick = DELAYS[1:2]
    first = at.tunable(group="g", configs=quick)(double)
    calls = [
        lambda: first(X),
        lambda: first(X.astype(np.int32)),
        lambda: first(X[:2]),
        lambda: at.tunable(group="g", configs=quick)(triple)(X),
        lambda: at.tunable(group="g", configs=quick, version=2)(double)(X),
        lambda: at.tunable(group="g", configs=DELAYS[:2])(double)(X),
    ]
    for count, call in enumerate(calls, 1):
        call()
        assert searches() == count
    at.tunable(group="g", configs=quick)(double)(X)
    assert searches() == len(calls)


def test_closures_of_one_source_each_run_their_own_code():
    def scaler(factor):
        return at.tunable(group="scale", configs=[{"unused": 0}])(lambda x, unused: factor * x)

    assert (scaler(2)(X)[1], scaler(3)(X)[1]) == (2, 3)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_arguments_changed_in_place_are_changed_once(zeros, training):
    seen = []

    @at.tunable(group="add", configs=[{"step": 1}, {"step": 2}], mutates=("total",))
    def add(total, *, step):
        seen.append(float(total[0]))
        total += 1

    total = zeros(3)
    total[1] = 5
    if training:
        at.step()
    add(total=total)
    at.step()
    assert (total.tolist(), searches(), set(seen)) == ([1, 6, 1], 1, {0})
    assert not any(reasons().values())


@pytest.mark.parametrize("training", [False, True])
def test_the_default_runs_when_there_is_no_memory_for_a_search(training):
    endless = np.lib.stride_tricks.as_strided(np.zeros(1), (2**55,), (8,))
    if training:
        at.step()
    tuned = at.tunable(group="g", configs=DELAYS)(lambda x, delay: delay)
    assert [tuned(endless), tuned(endless)] == [DELAYS[0]["delay"]] * 2
    at.step()
    assert searches() == 0


def test_configs_are_judged_on_the_calls_values_though_they_are_gone_by_the_steps_end():
    total = at.tunable(group="total", configs=[{"n": 1 << 20}, {"n": 8}])(lambda x, *, n: x[:n].sum())
    flat = torch.empty(1 << 20)
    for _ in range(3):
        at.step()
        flat.untyped_storage().resize_(flat.nbytes)
        assert total(flat.fill_(1)) == 1 << 20
        flat.zero_().untyped_storage().resize_(0)
    assert [name for name, reason in reasons().items() if not reason] == [choice()]


def test_a_call_may_not_set_what_the_configs_do():
    with pytest.raises(at.ArgumentTypeError, match="delay is set by the configs"):
        at.tunable(group="g", configs=DELAYS)(double)(X, delay=0)
    assert searches() == 0


def test_a_group_or_key_that_is_not_utf8_is_refused():
    with pytest.raises(at.ArgumentError, match=r"group holds 'caf\\udce9', which is not UTF-8"):
        at.tunable(group="caf\udce9", configs=DELAYS)
    with pytest.raises(at.ArgumentError, match="the key holds"):
        at.tunable(group="g", configs=DELAYS, key=lambda x: ("caf\udce9", 1))(double)(X)


def test_results_in_a_dataclass_are_compared():
    result = dataclasses.make_dataclass("Result", ["values"])
    at.tunable(group="g", configs=[{"n": 1}, {"n": 2}])(lambda x, n: result(n * x))(X)
    assert "disagrees" in reasons()["config/n=2"]


def test_configs_that_raise_disagree_or_are_invalid_are_rejected_with_the_reason():
    @at.tunable(group="g", configs=[{"mode": m} for m in range(5)], valid=lambda x, mode: mode != 0)
    def kernel(x, *, mode):
        if mode == 2:
            raise RuntimeError("too many registers")
        return {3: x + 1, 4: x[:1]}.get(mode, x)

    assert (kernel(X) == X).all()
    assert list(map(reasons().get, [f"config/mode={mode}" for mode in range(5)])) == [
        "refused by valid()",
        None,
        "raised RuntimeError: too many registers",
        "disagrees with config/mode=1: output 0 has other values",
        "disagrees with config/mode=1: its outputs have other shapes or types",
    ]


def test_when_all_are_rejected_the_error_lists_why():
    @at.tunable(group="g", configs=[{"n": 1}, {"n": 2}])
    def kernel(x, *, n):
        raise ValueError(f"bad {n}")

    with pytest.raises(at.Error, match=r"n=1: raised ValueError: bad 1.*n=2: raised ValueError: bad 2"):
        kernel(X)


def test_one_call_with_bad_values_does_not_fail_the_next():
    @at.tunable(group="g", configs=[{"n": 1}, {"n": 2}])
    def factor(x, *, n):
        return np.linalg.cholesky(x)

    with pytest.raises(at.Error, match="not positive definite"):
        factor(-np.eye(2))
    assert (factor(np.eye(2)) == np.eye(2)).all()
    assert searches() == 1


def test_a_time_limit_samples_a_large_space():
    configs = [{"delay": 0.01 + index * 1e-6} for index in range(1000)]
    at.tunable(group="g", configs=configs, time_limit_s=0.2)(double)(X)
    assert 1 <= len(reasons()) <= 11


def test_keys_may_be_lists_and_dtypes_but_not_objects():
    listed = at.tunable(group="g", configs=DELAYS[1:2], key=lambda x: [x.dtype, {"n": np.int64(x.size)}])(double)
    listed(X)
    listed(X)
    assert searches() == 1
    at.tunable(group="g", configs=[{"dtype": np.float32}])(lambda x, dtype: x.astype(dtype))(X)
    assert "config/dtype='float32'" in at.choices().values()
    with pytest.raises(TypeError, match="the key holds a ndarray"):
        at.tunable(group="g", configs=DELAYS, key=lambda x: x)(double)(X)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"group": "conv"}, "group"),
        ({"configs": []}, "configs"),
        ({"configs": None}, "configs"),
        ({"configs": [{"delay": "a b"}, {"delay": "ab"}]}, "differ only in spaces"),
        ({"configs": [32]}, "configs"),
        ({"configs": [{"delay": object()}]}, "config"),
        ({"time_limit_s": 0}, "time_limit_s"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(at.Error, match=named):
        at.tunable(**{"group": "g", "configs": DELAYS, **options})(double)


def example(name):
    command = [sys.executable, f"{programs.ROOT}/examples/{name}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_numpy_example_searches_once():
    assert "searches: 1" in example("tunable_numpy.py")
    assert "searches: 0" in example("tunable_numpy.py")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_triton_example_is_tuned_once_by_four_processes():
    assert "4 processes, searches: 1, winners: 1" in example("tunable_triton.py")
