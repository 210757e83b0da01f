"""The view of one job, and tuning what one job met."""

import json
import os
import subprocess
import sys

from tests.support import programs
from tests.support.commands import refusal, report, run

JOB = """
import sys, time, numpy as np, autotuned as at
for step in range(4):
    for calls, side in enumerate(map(int, sys.argv[1:]), 1):
        for _ in range(calls):
            at.conv(np.ones((2, 4, side, side), "float32"), np.ones((6, 4, 3, 3), "float32"))
    time.sleep(0.01)
    at.step()
"""


def run_job(script, *arguments, text=JOB, **variables):
    script.write_text(text)
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True)


def sides(found):
    return [entry["problem"]["input"][-1] for entry in found["problems"]]


def test_one_job_is_found_by_its_script_and_tuned_by_itself(tmp_path):
    run_job(tmp_path / "train.py", 7, 8, 9)
    run_job(tmp_path / "serve.py", 10, SLURM_JOB_ID="48213")
    train, serve = report("stats")["jobs"]
    assert (train["job"].startswith("train.py@"), serve["job"], serve["script"]) == (True, "48213", "serve.py")
    assert train["step_seconds"] >= 0.01
    assert sides(report("ls", "--job", "ser")) == sides(report("ls", "--job", "482")) == [10]

    assert sides(report("tune", "--seen", "--job", "tr", "--top", 2)) == [9, 8]
    found = report("ls", "--job", "train")
    assert sides(found) == [9, 8, 7]
    assert [(entry["calls"], bool(entry["winner"])) for entry in found["problems"]] == [
        (12, True),
        (8, True),
        (4, False),
    ]
    done = run("ls", "--job", "train")
    assert done.stdout.splitlines()[-1].split()[-2:] == ["4", "(untuned)"]
    assert "tune --seen --job=train.py@" in done.stderr
    assert "no job is called 'other'" in refusal("tune", "--seen", "--job", "other")


def test_a_time_limit_ends_tuning_and_says_what_is_left():
    programs.run("convolve(); print(0)")
    done = run("tune", "--seen", "--json", "--time-limit", 0.001)
    assert (json.loads(done.stdout)["left"], "The time limit left 1 of 1" in done.stderr) == (1, True)


def test_calls_that_were_left_to_pytorch_come_with_their_reason(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    text = "import torch\ntorch.conv2d(torch.ones(0, 2, 3, 3), torch.ones(2, 2, 3, 3))"
    ended = run_job(tmp_path / "odd.py", text=text, FLAGS_use_autotune="1")
    reason = "it is empty"
    assert f"nothing was tuned, since every call was left to PyTorch (convolution: {reason})" in ended.stderr
    assert report("ls", "--job", "odd")["declined"] == [{"operator": "convolution", "reason": reason}]


def test_the_exit_line_of_a_short_job_says_why_nothing_was_searched(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    text = "import torch\ntorch.conv2d(torch.ones(1, 2, 3, 3), torch.ones(2, 2, 3, 3))"
    ended = run_job(tmp_path / "short.py", text=text, FLAGS_use_autotune="1")
    assert "0 of 1 problems tuned (the job ended before any had recurred enough for a search)" in ended.stderr
