"""Several processes, one search."""

from tests.support.daemons import eventually, kill_daemon, paused, serve
from tests.support.jobs import agree, together

# A trial goes on only once every rank has begun as many, as with a kernel that communicates.
MEET = """
from pathlib import Path
def meet():
    Path("{directory}", f"{{len(k.trials)}}-{{os.getpid()}}").touch()
    while len(list(Path("{directory}").glob(f"{{len(k.trials)}}-*"))) < {ranks}:
        time.sleep(0.01)
k.before_trial.append(meet)
"""


def test_three_ranks_make_the_trials_of_one_and_a_later_run_makes_none(start):
    serve()
    ranks = start({"FASTEST": 16}, {"FASTEST": 32}, {"FASTEST": 64})  # left to themselves, they would disagree
    together(ranks, "k.before_trial.append(lambda: time.sleep(0.1)); outcome = k.launch(kernel)")
    blocks, trials = zip(*(rank.get("outcome") for rank in ranks), strict=True)
    assert sorted(trials) == [0, 0, 3]
    assert set(blocks) == {ranks[trials.index(3)].get("k.fastest")}

    together(ranks, "outcome = k.launch(k.make(do_bench=k.honest_bench), 200)")
    timed, trials = zip(*(rank.get("outcome") for rank in ranks), strict=True)
    assert (len(set(timed)), sum(trials)) == (1, 3)
    assert all("2 of 2 problems tuned" in rank.finish() for rank in ranks)

    (later,) = start({"FASTEST": 0})
    assert later.get("k.launch(kernel), k.launch(kernel, 200)") == [[blocks[0], 0], [timed[0], 0]]
    assert "2 of 2 problems tuned (none searched here)" in later.finish()


def test_a_kernel_that_communicates_cannot_deadlock_and_all_end_on_one_winner(start, tmp_path):
    serve()
    ranks = start({"FASTEST": 16}, {"FASTEST": 64})
    together(ranks, "from autotuned.triton_tuning import search; search.PATIENCE_S = search.PATIENCE_A_CONFIG_S = 0.1")
    together(ranks, MEET.format(directory=tmp_path, ranks=2))
    together(ranks, "k.launch(kernel)")
    together(ranks, "at.step(); block, _ = k.launch(kernel)")
    assert [rank.get("len(k.trials)") for rank in ranks] == [3, 3]
    assert len({rank.get("block") for rank in ranks}) == 1
    assert agree(ranks)


def test_the_death_of_the_searcher_or_of_the_daemon_stops_nobody(start, tmp_path):
    daemon = serve()
    searcher, waiter = start({}, {})
    searcher.do(MEET.format(directory=tmp_path, ranks=2))
    searcher.begin("k.launch(kernel)")
    eventually(lambda: list(tmp_path.iterdir()))
    waiter.do("from autotuned.triton_tuning import search; search.PATIENCE_S = 1000")
    waiter.begin("k.launch(kernel)", "eval")
    searcher.process.kill()
    assert waiter.wait() == [32, 3]

    with paused(daemon.pid):
        assert waiter.get("k.launch(kernel, 200)") == [32, 3]
    waiter.do("k.before_trial.append(lambda: k.before_trial.clear() or print(0, flush=True) or input())")
    waiter.get("k.launch(kernel, 300)")  # which answers from within its first trial
    kill_daemon()
    waiter.begin("go on")
    assert waiter.wait() == [32, 3]
    assert waiter.get("k.launch(k.make(), 300)") == [32, 0]
