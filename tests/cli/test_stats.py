import shlex

import pytest

from tests.support import programs
from tests.support.commands import refusal, report, run

JOB = """
    x, w = np.ones((2, 4, 9, 9), "float32"), np.ones((6, 4, 3, 3), "float32")
    for step in range(int(os.environ["STEPS"])):
        at.conv(x, w)
        at.step()
    print(json.dumps(at.autotune_status()))
"""
ODD_NAME = "[bold]$\\frac$ 'it'; :smile:"


def test_an_ended_job_shows_by_rank_and_step():
    assert report("stats") == {"jobs": []}
    window = {"FLAGS_use_autotune": "1", "AUTOTUNED_TUNING_RANGE": "1,2"}
    own = [programs.run(JOB, STEPS="4", AUTOTUNED_JOB="train", RANK=rank, **window) for rank in "01"]
    (job,) = report("stats")["jobs"]
    assert (job["job"], job["calls"], job["searches"], list(job["groups"])) == ("train", 8, 1, ["conv"])
    assert [rank["tuned_rate"] for rank in job["ranks"]] == [status["tuned_rate"] for status in own] == [0.5, 1]
    assert [step["hit_rate"] for step in job["ranks"][0]["steps"]] == own[0]["step_hit_rates"]
    assert [step["tuned_rate"] for step in job["steps"]] == [0.5, 0.5, 1, 1]

    bars = [line.split()[:2] for line in run("stats", "--rank", 0).stdout.splitlines()[-3:]]
    assert bars == [["0", "·" * 20], ["1", "▒" * 20], ["2-3", "█" * 20]]
    assert "it has 0, 1" in refusal("stats", "--rank", 5)
    assert "no job is called 'other'" in refusal("stats", "--job", "other")


def test_a_long_job_is_short_to_read_and_names_stay_text():
    programs.run(JOB, STEPS="1", AUTOTUNED_JOB=ODD_NAME)
    programs.run(JOB, STEPS="60", AUTOTUNED_JOB="long")
    done = run("stats")
    assert [line.split()[0] for line in done.stdout.splitlines()[-2:]] == ["0", "1-59"]
    assert ODD_NAME in done.stdout
    assert shlex.split(done.stderr.partition(": ")[2]) == ["autotuned", "stats", f"--job={ODD_NAME}"]


def test_a_job_is_found_by_a_long_name_or_one_that_is_not_utf8():
    names = ["x" * 299 + "a", "x" * 299 + "b", "caf\udce9"]
    for steps, name in enumerate(names, 1):
        programs.run(JOB, STEPS=str(steps), AUTOTUNED_JOB=name)
    listed = report("stats")["jobs"][0]["job"]
    assert [report("stats", "--job", name)["jobs"][0]["calls"] for name in (*names, listed)] == [1, 2, 3, 1]


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    assert ".png, .svg, .pdf" in refusal("stats", "--plot", tmp_path / "plot.doc")
    programs.run(JOB, STEPS="3", AUTOTUNED_JOB=ODD_NAME)
    run("stats", "--plot", tmp_path / "plot.svg")
    assert "[bold]$\\frac$" in (tmp_path / "plot.svg").read_text()
