"""ls, explain, and the overrides."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from autotuned.cache.record import Trial
from autotuned.operators.chain.problem import ChainProblem
from tests.support import programs
from tests.support.commands import refusal, report, run

TRIALS = (
    Trial("a/usual", 20.0),
    Trial("a/quick", 10.0, workspace=3 << 20),
    Trial("b/slow", 40.0),
    Trial("b/wrong", rejected="its output is off"),
)


def winners():
    return {entry["id"]: entry["winner"] for entry in report("ls")}


@pytest.mark.parametrize("command", ["--help", "ls", "stats"])
def test_light_commands_load_no_heavy_package(store, command, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    store()
    imports = run(command, PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "matplotlib", "rich.console"}
    assert "numpy" not in loaded or command == "ls"  # which asks the operators for their captions


def test_ls_shows_a_record_a_line_and_keeps_users_text_harmless(store):
    assert "No records" in run("ls").stderr
    first = store()
    own = store(group="[red]blur\x1b[2J", problem={"key": (3,), "arrays": ("float32@cpu",)}, library="numpy 2")
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in run("ls").stdout.splitlines()[1:]}
    assert lines == {
        first: "conv forward x=2x4x9x9 w=6x4x3x3 float32 NCHW 10.0 us 2.00x a/quick Card, 8 SMs; vendor 9.1",
        own: r"[red]blur\x1b[2J key=(3,) float32@cpu 10.0 us 2.00x a/quick Card, 8 SMs; numpy 2",
    }
    assert [entry["id"] for entry in report("ls", "--group", "conv")] == [first]
    assert report("explain", own)["reproduce"] is None


def test_a_narrow_terminal_gets_two_whole_lines_a_record(store):
    id = store()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "autotuned", "ls"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"COLUMNS": "70"}, check=True)
    os.close(theirs)
    lines = []
    with open(ours) as screen, contextlib.suppress(OSError):  # a terminal's end of file
        lines.extend(screen)
    assert (lines[2].split()[0], lines[3].split()) == (id, ["10.0", "us", "2.00x", "a/quick"])


def test_output_that_cannot_be_written_gets_no_traceback(store):
    store(group="卷积", problem={"key": (3,), "arrays": ()})
    assert "?? key=(3,)" in run("ls", PYTHONIOENCODING="latin-1").stdout

    def complaint(stdout):
        return subprocess.run([sys.executable, "-m", "autotuned", "ls"], stdout=stdout, stderr=subprocess.PIPE).stderr

    with open("/dev/full", "w") as full:
        assert complaint(full).startswith(b"Error: [Errno 28] No space left")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as unread:
        assert complaint(unread) == b""


def test_explain_has_every_candidate(store):
    id = store(*TRIALS)
    found = report("explain", id[:5].upper())
    assert [(c["name"], c["time_us"], c["speedup_over_heuristic"], c["rejected"]) for c in found["candidates"]] == [
        ("a/quick", 10, 2, None),
        ("a/usual", 20, 1, None),
        ("b/slow", 40, 0.5, None),
        ("b/wrong", None, None, "its output is off"),
    ]
    text = run("explain", id).stdout
    assert all(part in text for part in ("3.0 MiB", "its output is off", "is the fastest.", "2.00x as fast"))
    limited = run("explain", id, FLAGS_conv_workspace_size_limit="1").stdout
    assert "a/usual wins because it is the fastest of those allowed" in limited
    assert "over FLAGS_conv_workspace_size_limit" in limited


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        (Trial("a/hungry", 99.5, workspace=8), "a/one wins because it is within noise of a/hungry"),
        (Trial("a/many", 90.0, host_us=200.0), "a/one wins because it takes the host less time than a/many"),
        (Trial("torch/conv", 99.5, host_us=12.0, stock=True), "a/one wins because it is as fast as torch/conv"),
        (Trial("torch/conv", 101.0, stock=True), "torch/conv wins because it is not clearly beaten by a/one"),
    ],
)
def test_explain_says_why_the_fastest_lost(store, rival, reason):
    assert report("explain", store(Trial("a/one", 100.0, host_us=5.0), rival))["reason"].startswith(reason)


def test_explain_shows_a_chains_measured_host_time_and_why_saving_it_counts_for_nothing(store):
    chain = ChainProblem(norm="batch", input=(4, 8, 6), activation="relu")
    trials = Trial("a/fused", 6.0, host_us=4.0), Trial("torch/chain", 11.0, host_us=40.0, stock=True)
    explained = report("explain", store(*trials, group=chain.group, problem=chain.stored_fields()))
    assert (explained["winner"], {one["host_us"] for one in explained["candidates"]}) == ("torch/chain", {4, 40})
    assert "calls are still made" in explained["reason"]


def test_the_command_that_explain_prints_searches_the_same_key_again():
    problem = {"input": [2, 4, 9, 9], "weight": [4, 3, 3, 3], "transposed": True, "stride": [1, 2], "bias": True}
    options = {"stdin": json.dumps(problem), "OMP_NUM_THREADS": "1"}
    (entry,) = report("tune", "-", "--device", "cpu", "--deterministic", **options)["problems"]
    command = f'autotuned() {{ "$0" -m autotuned "$@"; }}; {report("explain", entry["id"])["reproduce"]} --json'
    (again,) = json.loads(subprocess.check_output(["bash", "-c", command, sys.executable]))["problems"]
    assert (again["id"], again["source"]) == (entry["id"], "searched")


def test_pins_and_bans_change_the_winner_until_they_are_undone(store):
    one, other = store(*TRIALS), store(*TRIALS, batch=3)
    assert report("pin", one, "slow")["winner"] == "b/slow"
    assert "pinned" in report("explain", one)["reason"]
    assert report("unpin", one)["winner"] == "a/quick"
    assert not report("unpin", one)["changed"]

    assert report("ban", one, "a/quick")["winner"] == "a/usual"
    assert "is banned" in refusal("pin", one, "a/quick")
    assert run("ban", "--all", "a").stderr == ""
    assert winners() == {one: "b/slow", other: "b/slow"}
    assert "banned everywhere" in run("unban", other, "a/quick").stderr
    assert report("unban", "--all", "a") == {"bans": [], "changed": True}
    assert winners() == {one: "a/usual", other: "a/quick"}
    assert f"autotuned unban {one} a/quick`" in run("unban", one, "quick").stderr
    assert report("unban", one, "a/quick")["winner"] == "a/quick"
    assert "No record has such a candidate" in run("ban", "--all", "a/quik").stderr


def test_unban_names_the_records_that_were_searched_without_the_candidate(store):
    store(*TRIALS)
    run("ban", "--all", "a/quick")
    blind = store(Trial("a/usual", 20.0), Trial("a/quick", rejected="banned when this was searched"), batch=3)
    assert f"1 record searched during the ban, such as {blind}" in run("unban", "--all", "a/quick").stderr


def test_bad_overrides_change_nothing(store):
    id = store(*TRIALS, Trial("torch/conv", 30.0, stock=True))
    assert "no candidate 'a/quik'" in refusal("ban", id, "a/quik")
    assert "give a whole name" in refusal("pin", id, "a")
    assert "its output is off" in refusal("pin", id, "b/wrong")
    assert "can't be banned" in refusal("ban", id, "torch")
    assert "ID CANDIDATE" in refusal("ban", "a/quick")
    assert "no record has the id" in refusal("rm", id, "0" * 12)
    assert "either" in refusal("rm")
    assert "AUTOTUNED_FROZEN" in refusal("rm", "--all", AUTOTUNED_FROZEN="1")
    assert [(entry["winner"], entry["pin"], entry["bans"]) for entry in report("ls")] == [("a/quick", None, [])]


def test_rm(store):
    first, *others = (store(batch=batch) for batch in (1, 2, 3))
    assert report("rm", first, first[:8]) == {"removed": 1}
    assert set(winners()) == set(others)
    assert report("rm", "--all") == {"removed": 2}
    assert winners() == {}


def test_a_running_job_follows_a_pin_at_its_next_step():
    job = programs.start("""
        x, w = np.ones((2, 16, 9, 9), "float32"), np.ones((16, 16, 3, 3), "float32")
        results = at.Handle("cpu").find(at.ConvProblem(input=x.shape, weight=w.shape))
        at.conv(x, w)
        print(results[-1].name if len(results) > 1 else "", flush=True)
        sys.stdin.read()
        at.step()
        at.conv(x, w)
        print(json.dumps(list(at.choices().values())))
    """)
    if slowest := job.stdout.readline().strip():
        run("pin", *winners(), slowest)
    choices = programs.result(job)
    if not slowest:
        pytest.skip("this CPU has one candidate")
    assert choices == [slowest]


def test_families_need_no_version_and_gains_are_against_pytorch(store):
    stock = Trial("torch.2.13.0+cpu/conv", 30.0, stock=True)
    id = store(Trial("direct.v1/plain", 20.0), Trial("unfused.v1/onednn.v2/jit", 10.0), stock)
    heading, row = run("ls").stdout.splitlines()
    assert ("vs PyTorch" in heading, "heuristic" in heading, "3.00x" in row) == (True, False, True)
    assert run("ban", "--all", "onednn").stderr == ""
    assert winners() == {id: "direct.v1/plain"}
    assert report("pin", id, "torch")["winner"] == stock.name
