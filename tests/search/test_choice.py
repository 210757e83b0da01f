import random

from autotuned.cache.codec import decode_record, encode_record
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Stored, Trial
from autotuned.operators.chain.problem import ChainProblem
from autotuned.search.choice import fallbacks, rank

TRIALS = (
    Trial("a/hungry", 100.0, workspace=4000),
    Trial("a/equal", 100.5, workspace=1000),
    Trial("b/x/a/hungry", 110.0, workspace=2000),
    Trial("a/frugal", 150.0, workspace=0),
    Trial("a/slow", 400.0, workspace=0),
    Trial("a/wrong", 1.0, rejected="wrong result"),
)


def stored(trials=TRIALS, **overrides):
    return Stored(Record(Key("g", {}, "device", "library"), trials=tuple(trials)), 1, **overrides)


def names(trials):
    return [trial.name for trial in trials]


def test_within_noise_the_smaller_workspace_wins_in_any_order():
    for seed in range(10):
        trials = random.Random(seed).sample(TRIALS, len(TRIALS))
        assert names(rank(stored(trials))) == ["a/equal", "a/hungry", "b/x/a/hungry", "a/frugal", "a/slow"]


def test_the_limit_and_the_families_narrow_the_choice():
    assert rank(stored(), 999)[0].name == "a/frugal"
    assert names(rank(stored(), families={"b"})) == ["b/x/a/hungry"]


def test_fallbacks_end_at_the_fastest_without_workspace():
    assert names(fallbacks(rank(stored()))) == ["a/equal", "a/frugal"]


def test_a_pin_holds_unless_it_is_rejected_banned_or_too_large():
    assert rank(stored(pin="a/slow"))[0].name == "a/slow"
    assert rank(stored(pin="a/wrong"))[0].name == "a/equal"
    assert rank(stored(pin="a/slow", bans=frozenset({"a/slow"})))[0].name == "a/equal"
    assert rank(stored(pin="a/hungry"), 1000)[0].name == "a/equal"


def test_a_ban_reaches_inside_rewrites():
    assert names(rank(stored(bans=frozenset({"a/hungry"})))) == ["a/equal", "a/frugal", "a/slow"]


def test_the_frameworks_kernel_is_left_only_for_more_than_the_added_host_time():
    stock = Trial("torch/stock", 20.0, host_us=10.0, stock=True)
    assert rank(stored([stock, Trial("a/b", 15.0, host_us=20.0)]))[0] is stock
    assert rank(stored([stock, Trial("a/b", 15.0, host_us=12.0)]))[0].name == "a/b"
    assert names(rank(stored([stock], bans=frozenset({"torch/stock"})))) == ["torch/stock"]


def test_the_frameworks_kernel_is_left_only_for_a_clear_gain():
    def winner(time_us, spread_us=0.0, host_us=10.0):
        stock = Trial("torch/stock", 100.0, host_us=10.0, stock=True)
        return rank(stored([stock, Trial("a/b", time_us, spread_us, host_us)]))[0].name

    assert {winner(98.0), winner(90.0, spread_us=6.0), winner(103.0, host_us=2.0)} == {"torch/stock"}
    assert {winner(95.0), winner(100.0, host_us=5.0)} == {"a/b"}


def test_numpy_never_replaces_the_frameworks_kernel_unless_it_is_pinned():
    blas = Trial("pointwise.v1/nchw/numpy.v1/chunked", 10.0)
    trials = blas, Trial("onednn.v1/jit", 50.0), Trial("torch.2.13.0/conv", 100.0, stock=True)
    assert rank(stored(trials))[0].name == "onednn.v1/jit"
    assert rank(stored(trials[::2]))[0].stock
    assert rank(stored(trials, pin=blas.name))[0] == blas
    assert rank(stored(trials), families={"pointwise.v1", "onednn.v1"})[0] == blas


def test_many_launches_must_gain_more_where_the_host_is_the_limit():
    def winner(scale):
        trials = [Trial("a/one", 8.0 * scale, host_us=8.0), Trial("b/three", 6.0 * scale, host_us=20.0)]
        return rank(stored(trials))[0].name

    assert (winner(1), winner(10)) == ("a/one", "b/three")


def test_launches_weigh_more_in_pytorch_than_in_a_direct_call():
    trials = [Trial("a/one", 18.0, host_us=8.0), Trial("a/two", 15.0, host_us=13.0)]
    stock = Trial("torch/stock", 20.0, host_us=20.0, stock=True)
    assert rank(stored([*trials, stock]))[0].name == "a/one"
    assert rank(stored([*trials, stock]), families={"a"})[0].name == "a/two"


def test_a_chain_must_gain_on_the_device_what_deferring_costs_the_host():
    def winner(stock_us, compiled=False):
        chain = ChainProblem(norm="batch", input=(4, 8, 6), activation="relu", compiled=compiled)
        trials = Trial("a/fused", 6.0, host_us=4.0), Trial("torch/stock", stock_us, host_us=40.0, stock=True)
        return rank(Stored(Record(Key(chain.group, chain.stored_fields(), "device", "library"), trials=trials)))[0]

    assert [winner(us).name for us in (6.0, 11.0, 13.0)] == ["torch/stock", "torch/stock", "a/fused"]
    assert winner(6.0, compiled=True).name == "a/fused"  # a compiled graph holds nothing back
    assert (winner(11.0).host_us, winner(13.0).host_us) == (40.0, 4.0)  # commands show what was measured


def test_the_hosts_time_never_buys_a_kernel_slower_than_the_heuristics():
    def winner(pin=None, stock_us=20.0):
        stock = Trial("torch/stock", stock_us, host_us=12.0, stock=True)
        trials = (Trial("a/one", 8.0, host_us=8.0), Trial("b/three", 6.0, host_us=20.0), stock)
        record = Record(Key("g", {}, "device", "library"), trials=trials, heuristic="b/three")
        return rank(Stored(decode_record(encode_record(record)), 1, pin))[0].name

    assert winner() == "b/three"
    assert winner(pin="a/one") == "a/one"
    assert winner(stock_us=5.0) == "torch/stock"


def test_another_family_must_keep_up_with_the_best_of_the_heuristics():
    def winner(frugal):
        trials = (Trial("a/first", 9.0, host_us=20.0), Trial("a/best", 6.0, host_us=20.0), Trial(frugal, 8.0))
        record = Record(Key("g", {}, "device", "library"), trials=trials, heuristic="a/first")
        return rank(Stored(record, 1))[0].name

    assert (winner("a/frugal"), winner("b/frugal")) == ("a/frugal", "a/best")
