"""`bench` and `tune --` on a script that knows nothing of them. What they report is tested, and not how fast it is."""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.commands import finish, refusal, report, run, start

SCRIPT = sys.executable, str(Path(__file__).with_name("script.py"))
TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"


@pytest.fixture(autouse=True)
def no_process_is_left(cache_dir, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    yield
    processes = (each.info for each in psutil.process_iter(["environ", "cmdline"]) if each.pid != os.getpid())
    ours = [each["cmdline"] for each in processes if (each["environ"] or {}).get("AUTOTUNED_DIR") == str(cache_dir)]
    assert [command for command in ours if "autotuned.daemon.detached" not in command] == []


def test_a_training_script_is_measured_and_its_shell_goes_no_further():
    done = run("bench", "--json", "--", "sh", "-c", f"{shlex.join(SCRIPT)} --helper --enable && echo published")
    figures = json.loads(done.stdout)
    assert (figures["step"], figures["ranks"], figures["turns"]) == ("an optimizer step", 1, 7)
    assert (figures["problems"], figures["searches"], figures["tuned_rate"], figures["advice"]) == (2, 2, 1, [])
    assert min(figures["stock_ms"], figures["tuned_ms"], figures["search_seconds"]) > 0
    assert figures["gain_low"] <= figures["gain"] <= figures["gain_high"]
    records = {record["id"]: record["time_us"] for record in report("ls")}
    assert len(records) == 2
    for operator in figures["operators"]:
        assert (operator["calls_per_step"], operator["time_us"]) == (1, records[operator["id"]])
    assert "left at step" in done.stderr
    assert "published" not in done.stderr
    # PyTorch's turns never reach us, though the script enables the drop-in at every step.
    steps = int(re.search(r"left at step (\d+)", done.stderr)[1])
    assert report("stats")["jobs"][0]["calls"] <= 2 * (steps - figures["timed_steps"])


def test_an_inference_script_that_ends_before_the_last_turn_is_measured():
    done = run("bench", "--", *SCRIPT, "--infer", "--steps", 16)
    assert re.search(r"Gain: \d+\.\d\dx \(.*A step is a call of Sequential.*1 of 1 problem,", done.stdout, re.DOTALL)
    assert "left at step 15" in done.stderr


def test_two_ranks_share_the_searches_and_stop_at_the_same_step():
    done = run("bench", "--json", "--", *TORCHRUN, SCRIPT[1])
    figures = json.loads(done.stdout)
    assert (figures["step"], figures["ranks"], figures["searches"]) == ("an optimizer step", 2, 2)
    first, second = re.findall(r"left at step (\d+)\.", done.stderr)
    assert first == second


def test_a_script_is_tuned_ahead():
    tuned = json.loads(run("tune", "--json", "--", *SCRIPT).stdout)
    assert (tuned["searches"], tuned["failed"], tuned["left"]) == (2, [], 0)
    assert report("tune", "--seen", "--dry-run")["problems"] == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ((*SCRIPT, "--steps", 1, "--fail"), "the script failed (exit status 3) after 1 step;"),
        ((*SCRIPT, "--steps", 5, "--linear"), "ran nothing that autotuned tunes"),
        ((*SCRIPT, "--steps", 3), "the script ended after 3 steps, too early to be measured"),
        (("true",), "had not imported PyTorch"),
    ],
)
def test_a_script_that_cannot_be_measured_gets_the_reason(command, message):
    done = run("bench", "--json", "--", *command, status=1)
    assert (done.stdout, message in done.stderr) == ("", True), done.stderr


def test_the_time_limit_holds_for_a_script_that_hangs():
    assert "the time limit was reached" in run("bench", "--time-limit", 0.5, "--", "sleep", 600, status=1).stderr


def test_ctrl_c_unwinds_the_script_and_leaves_no_process():
    command = start("bench", "--", *SCRIPT, "--helper")
    assert any("two steps taken" in line for line in command.stderr)
    os.killpg(command.pid, signal.SIGINT)
    done = finish(command, status=130)
    assert (done.stdout, "left at step" in done.stderr) == ("", True)


def test_a_script_or_a_model_in_the_wrong_place_points_to_the_right_one():
    assert "`autotuned tune -- python train.py`" in refusal("tune", "train.py")
    assert "`autotuned tune -- python train.py`" in refusal("tune", "vit_b_16")
    assert "try `-- python train.py --lr 1`" in refusal("bench", "--", "train.py", "--lr", 1)
    assert "leave out the options" in refusal("tune", "--batch", 8, "--", *SCRIPT)
