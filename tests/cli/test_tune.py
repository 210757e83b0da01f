import dataclasses
import json
import os
import signal
import time

import psutil
import pytest

import autotuned as at
from autotuned.cache import admin
from autotuned.cli.crew import Crew
from autotuned.cli.shares import Share
from autotuned.workloads.read import read_workloads
from tests.support import programs
from tests.support.commands import LAYERS, finish, refusal, report, run, start
from tests.support.stores import fill, stored_records

CPU = ("--device", "cpu")
MANY = "n,c,h,w,k,r,s\n" + "".join(f"2,8,{size},16,8,3,3\n" for size in range(8, 16))


@pytest.fixture
def layers(tmp_path):
    path = tmp_path / "layers.csv"
    path.write_text(LAYERS)
    return path


def await_records(least):
    deadline = time.monotonic() + 100
    while (admin.status()["records"] or 0) < least:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_times_from_a_busy_machine_are_marked_and_taken_again(layers):
    report("tune", layers, *CPU)
    first, *others = stored_records().values()
    fill(dataclasses.replace(each, generation=2, wins=int(each is not first)) for each in (first, *others))
    assert [line.split()[0] for line in run("ls").stdout.splitlines() if "x?" in line] == [first.key.id]
    assert "too busy" in run("explain", first.key.id).stdout
    again = report("tune", layers, *CPU, AUTOTUNED_THRESHOLD="1")["problems"]
    assert [entry["id"] for entry in again if entry["source"] == "searched"] == [first.key.id]


def test_what_is_tuned_is_listed_cached_and_a_hit_for_a_job(layers):
    cold = report("tune", layers, *CPU)
    assert (cold["device"], cold["searches"], cold["failed"]) == ("cpu", 6, [])
    assert [(entry["name"], entry["count"]) for entry in cold["problems"]] == [("first", 2)] * 3 + [("second", 1)] * 3
    assert all(entry["source"] == "searched" and entry["heuristic_us"] > 0 for entry in cold["problems"])
    winners = {entry["id"]: entry["winner"] for entry in cold["problems"]}
    assert {entry["id"]: entry["winner"] for entry in report("ls")} == winners

    warm = run("tune", "-", *CPU, stdin=LAYERS)
    assert "0 searches and 6 cached" in warm.stdout
    assert all(id in warm.stdout for id in winners)
    assert "6 problems, merged from 9" in warm.stderr
    assert "6/6" in warm.stderr

    job = """
        at.conv(np.ones((2, 4, 9, 9), "float32"), np.ones((6, 4, 3, 3), "float32"), padding=1)
        print(at.autotune_status()["tuned_rate"])
    """
    assert programs.run(job, AUTOTUNED_FROZEN="1") == 1


def test_pytorch_competes_and_its_job_needs_no_search(layers, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.delenv("PYTHONPATH")
    assert all(entry["framework_us"] > 0 for entry in report("tune", layers, *CPU)["problems"])
    job = """
        import torch, autotuned.torch
        autotuned.torch.enable()
        x, w = torch.ones(2, 4, 9, 9, requires_grad=True), torch.ones(6, 4, 3, 3, requires_grad=True)
        torch.nn.functional.conv2d(x, w, padding=1).sum().backward()
        at.step()
        print(json.dumps(at.autotune_status()))
    """
    status = programs.run(job)
    assert (status["hits"], status["tuned_rate"], status["searches"]) == (3, 1, 0)


def test_a_dry_run_applies_the_options_and_starts_no_daemon():
    log = "starting\nMIOpenDriver pool -n 1\nMIOpenDriver conv -n 4 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3\n"
    options = ("--batch", 7, "--dtype", "bf16", "--layout", "NHWC", "--direction", "forward", "--bias")
    found = report("tune", "-", "--dry-run", *options, stdin=log)
    (entry,) = found["problems"]
    assert list(entry) == ["problem"]
    expected = {"input": (7, 8, 9, 9), "weight": (8, 8, 3, 3), "dtype": "bfloat16", "layout": "NHWC", "bias": True}
    assert at.ConvProblem(**entry["problem"]) == at.ConvProblem(**expected)
    assert found["skipped"] == {"other lines": 1, "pool commands": 1}
    assert not admin.status()["running"]


@pytest.mark.parametrize(
    ("direction", "count"), [("ALL", 92), ("backward", 57), ("backward_data", 22), ("forward", 35)]
)
def test_backward_and_all_include_batch_norms_backward_pass(direction, count):
    assert len(report("tune", "resnet50", "--dry-run", "--direction", direction)["problems"]) == count


def test_a_bad_line_stops_everything_before_any_search(layers, tmp_path):
    bad = tmp_path / "[bold]bad.csv"
    bad.write_text(LAYERS + "third,2,x,8,8,4,1,1,0\n")
    assert f"{bad}:5: c is 'x'" in refusal("tune", layers, bad)
    assert not admin.status()["running"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "name a workload"),
        (("resnet5",), "resnet50, mobilenet_v2"),
        (("resnet50", "--device", "gpu"), "cuda:N"),
        (("resnet50", "--device", "cuda:99"), "cuda:99"),
        (("resnet50", "--layout", "HWCN"), "layout is 'HWCN'"),
        (("resnet50", "--batch", "0"), "--batch"),
        (("--seen", "--batch", "2"), "as jobs posed them"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    assert cause in refusal("tune", *arguments)


def test_a_bad_variable_is_named():
    assert "FLAGS_use_autotune is 'maybe'" in refusal("ls", FLAGS_use_autotune="maybe")


def test_commands_share_one_workload(tmp_path):
    (path := tmp_path / "many.csv").write_text(MANY)
    commands = [start("tune", path, *CPU, "--json") for _ in range(2)]
    first, second = (json.loads(finish(command).stdout) for command in commands)
    assert first["searches"] + second["searches"] == 24
    assert [entry["winner"] for entry in first["problems"]] == [entry["winner"] for entry in second["problems"]]


def test_every_visible_gpu_is_used(two_gpus, layers):
    found = report("tune", layers, "--direction", "forward")
    assert (found["device"], found["searches"]) == ("rocm:0,rocm:1", 4)
    assert [entry["device"] for entry in found["problems"]] == ["rocm:0", "rocm:0", "rocm:1", "rocm:1"]
    assert len({entry["model"] for entry in report("ls")}) == 2


def test_devices_of_one_model_share_the_problems(tmp_path):
    (path := tmp_path / "many.csv").write_text(MANY)
    items, remarks = read_workloads([str(path)]).items, []
    crew = Crew([Share(["cpu", "cpu"], items, {})])  # the double has no two devices alike
    crew.run(lambda done: None, remarks.append)
    assert [(outcome.item, outcome.source) for outcome in crew.outcomes()] == [(item, "searched") for item in items]
    assert (report("stats")["jobs"][0]["searches"], remarks) == (24, [])


def test_a_problem_without_a_kernel_fails_alone(two_gpus):
    table = "n,c,h,w,k,r,s,dtype,direction\n2,4,9,9,6,3,3,fp64,forward\n2,4,9,9,6,3,3,fp32,forward\n"
    found = report("tune", "-", "--device", "rocm:1", stdin=table, status=1)
    assert [entry["problem"]["dtype"] for entry in found["problems"]] == ["float32"]
    assert [entry["problem"]["dtype"] for entry in found["failed"]] == ["float64"]
    assert "could not be searched on rocm:1" in found["failed"][0]["error"]


def test_ctrl_c_keeps_what_is_finished_and_leaves_no_process():
    command = start("tune", "resnet50", *CPU, "--json")
    await_records(3)
    workers = psutil.Process(command.pid).children()
    os.killpg(command.pid, signal.SIGINT)
    found = json.loads(finish(command, status=130).stdout)
    assert found["interrupted"]
    assert 0 < len(found["problems"]) < 92
    assert {entry["id"] for entry in found["problems"]} <= {entry["id"] for entry in report("ls")}
    assert [worker.is_running() for worker in workers] == [False]


def test_a_process_that_crashes_is_replaced(tmp_path):
    (path := tmp_path / "many.csv").write_text(MANY)
    command = start("tune", path, *CPU, "--json")
    await_records(1)
    psutil.Process(command.pid).children()[0].kill()
    done = finish(command)
    assert "ended early (Killed); starting another" in done.stderr
    assert len(json.loads(done.stdout)["problems"]) == 24


def test_seen_problems_are_tuned_as_the_job_posed_them_the_most_called_first():
    job = """
        x, w = np.ones((2, 4, 9, 9), "float32"), np.ones((6, 4, 3, 3), "float32")
        for padding in (0, 1, 1, 1):
            at.conv(x, w, padding=padding)
        at.tunable(group="own", configs=[{"by": 1}, {"by": 2}])(lambda x, *, by: x)(x)
        print(at.autotune_status()["tuned_rate"])
    """
    conditions = {"OMP_NUM_THREADS": "1", "FLAGS_cudnn_deterministic": "1"}
    assert programs.run(job, **conditions) == 0
    found = report("tune", "--seen")
    assert [(entry["problem"]["padding"], entry["count"]) for entry in found["problems"]] == [([1, 1], 3), ([0, 0], 1)]
    assert found["skipped"] == {"problems of tunable functions": 1}
    frozen = job.replace("at.tunable", "# at.tunable")
    assert programs.run(frozen, **conditions, AUTOTUNED_FROZEN="1") == 1
    assert "nothing to tune" in run("tune", "--seen").stderr


def test_frozen_mode_searches_nothing(layers):
    assert "frozen mode" in run("tune", layers, *CPU, status=1, AUTOTUNED_FROZEN="1").stderr
    assert report("ls") == []


def test_a_layer_norm_keeps_its_rows_and_a_near_miss_of_its_group_gets_a_hint(tmp_path):
    entries = [{"group": group, "input": [8, 4, 64], "axes": 2} for group in ("aten::layer_norm", "layer_norm")]
    (path := tmp_path / "norms.json").write_text(json.dumps(entries))
    found = report("tune", path, "--dry-run", "--batch", 3)
    assert [entry["problem"]["input"] for entry in found["problems"]] == [[8, 256]]
    assert found["skipped"] == {"problems of tunable functions (the operator's group is aten::layer_norm)": 1}


def test_a_layout_may_be_named_as_pytorch_names_it():
    named, lettered = (report("tune", "resnet50", "--dry-run", "--layout", name) for name in ("channels_last", "NHWC"))
    assert named == lettered
