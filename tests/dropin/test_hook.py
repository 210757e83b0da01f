"""The native hook: what reaches Python, and what happens when it can't be built."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

import autotuned as at
import autotuned.torch
from autotuned.dropin.hook.bridge import HOOK
from tests.support import programs
from tests.support.commands import run
from tests.support.daemons import eventually
from tests.support.dropin import assert_alike, dropin, our_frames, run_by_us, small_model

JOB = """
    import signal, time, torch
    from autotuned.dropin.hook.bridge import HOOK
    def job():
        with at.tuning_policy("SEARCH"):
            assert (torch.conv2d(torch.ones(1, 4, 6, 6), torch.ones(4, 4, 3, 3)) == 36).all()
        return [HOOK.is_running, at.autotune_status()["tuned_rate"]]
"""
ONCE = JOB + "    print(json.dumps(job()))"


def passes(model, images):
    with torch.autograd.set_multithreading_enabled(False):
        y = model(images)
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_a_tuned_call_has_no_python_frame_and_is_counted(device, ours_win):
    model, images = small_model().to(device), torch.randn(8, 3, 16, 16, device=device)
    wanted = passes(model, images)
    with dropin():
        passes(model, images), passes(model, images)
        before = at.autotune_status()["hits"]
        assert our_frames(lambda: assert_alike(passes(model, images), wanted, tolerance=5e-3)) == []
        assert at.autotune_status()["hits"] - before == len(run_by_us()) == 7


def test_a_tuned_call_needs_no_gil(ours_win):
    """A function that TorchScript runs takes the GIL only to begin and to end, so it can go on while we hold it."""
    repeat = torch.jit.CompilationUnit("""
def repeat(x: Tensor, w: Tensor, counts: Tensor):
    while bool(counts[1] == 0):
        counts[0] += torch.conv2d(x, w).sum() / 2304
""").repeat
    x, w, counts = torch.ones(1, 4, 6, 6), torch.ones(4, 4, 3, 3), torch.zeros(2)
    calls, interval = counts.numpy(), sys.getswitchinterval()
    with dropin(), torch.jit.optimized_execution(False):
        torch.conv2d(x, w), torch.conv2d(x, w)
        (thread := threading.Thread(target=repeat, args=(x, w, counts))).start()
        eventually(lambda: calls[0] > 10)
        sys.setswitchinterval(1000)
        wanted, deadline = calls[0] + 100, time.monotonic() + 30
        while calls[0] < wanted and time.monotonic() < deadline:
            pass
        reached, calls[1] = calls[0] >= wanted, 1
        sys.setswitchinterval(interval)
        thread.join()
    assert reached
    assert run_by_us()


def test_sizes_that_never_come_back_stay_out_of_python_and_are_counted(device):
    w = torch.ones(2, 2, 3, device=device)
    autotuned.torch.enable()
    frames = our_frames(lambda: [torch.conv1d(w.new_ones(1, 2, 8 + size), w) for size in range(400)])
    assert 0 < frames.count("plan") < 100
    assert (at.autotune_status()["misses"], at.autotune_status()["searches"]) == (400, 0)


def test_disabling_gives_the_operators_back():
    with dropin():
        torch.conv2d(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 3, 3))
        assert "autotuned" in torch._C._dispatch_dump("aten::convolution")
    assert not HOOK.is_running
    assert "autotuned" not in torch._C._dispatch_dump("aten::convolution")


@pytest.fixture
def unbuilt(tmp_path, monkeypatch):
    """An empty cache, and a way to name a compiler. Its script finds the real hook in $BUILT and its goal in $1."""
    (built,) = map(Path, (line.rpartition(" at ")[2] for line in hook_lines(run("doctor").stdout)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("FLAGS_use_autotune", "1")

    def compile_by(script):
        compiler = tmp_path / "compiler"
        compiler.write_text(
            f'#!/bin/bash\nBUILT={built}; set -- "${{@: -1}}"; echo $$ >> {tmp_path}/builds\n{script}\n'
        )
        compiler.chmod(0o755)
        monkeypatch.setenv("CXX", str(compiler))
        return tmp_path / "builds"

    return compile_by


def hook_lines(text):
    return [line for line in text.splitlines() if "hook:" in line]


def test_eight_ranks_build_it_once_and_change_to_it_as_they_run(unbuilt):
    builds = unbuilt('sleep 1; cp "$BUILT" "$1"')
    program = """
    assert not HOOK.is_running
    for rank in range(8):
        if not os.fork():
            signal.alarm(100)
            while not job()[0]:
                time.sleep(0.1)
            os._exit(0)
    print([os.wait()[1] for rank in range(8)])
    """
    assert programs.run(JOB + program) == [0] * 8
    assert len(builds.read_text().split()) == 1


def test_a_killed_build_leaves_nothing_to_load_and_the_next_job_builds_again(unbuilt):
    builds = unbuilt('head -c 5000 "$BUILT" > "$1"; exec sleep 100')
    assert programs.run(ONCE) == [False, 1]
    eventually(builds.exists)
    os.kill(int(builds.read_text()), signal.SIGKILL)
    unbuilt('cp "$BUILT" "$1"')
    assert programs.run(JOB + "    while job() != [True, 1]: time.sleep(0.1)\n    print(1)") == 1


def test_searches_on_the_cpu_wait_for_the_build(unbuilt, tmp_path):
    unbuilt(f'until [ -e {tmp_path}/go ]; do sleep 0.1; done; cp "$BUILT" "$1"')
    program = f"""
    signal.alarm(100)
    def step():
        torch.conv2d(torch.ones(4, 16, 32, 32), torch.ones(16, 16, 3, 3, requires_grad=True))
        at.step()
        return at.autotune_status()["searches"]
    meanwhile = max(step() for _ in range(500))
    open("{tmp_path}/go", "w").close()
    while not step():
        pass
    print(json.dumps([meanwhile, HOOK.is_running or not HOOK.is_being_built()]))
    """
    assert programs.run(JOB + program) == [0, True]


@pytest.mark.parametrize(
    ("script", "words"), [("echo no such header; exit 1", "no such header"), ("exit 3", "ended with status 3")]
)
def test_a_failed_build_is_explained(script, words, unbuilt):
    unbuilt(script)
    (line,) = hook_lines(run("doctor", "--build", status=1).stdout)
    assert words in Path(line.rpartition("; see ")[2]).read_text()
    assert programs.run(ONCE) == [False, 1]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [({"CXX": "absent++"}, "no C++ compiler"), ({"AUTOTUNED_HOOK": "0"}, "AUTOTUNED_HOOK is off")],
)
def test_without_it_calls_are_tuned_through_python(setting, reason, tmp_path):
    setting = setting | ({"XDG_CACHE_HOME": str(tmp_path)} if "CXX" in setting else {})
    assert programs.run(ONCE, FLAGS_use_autotune="1", **setting) == [False, 1]
    assert reason in run("doctor", **setting).stdout


def test_a_folder_that_others_can_write_is_neither_used_nor_trusted(unbuilt, tmp_path, cache_dir):
    builds = unbuilt('cp "$BUILT" "$1"')
    run("doctor", "--build")
    (folder,) = tmp_path.glob("autotuned/hook-*")
    for shared in (folder, cache_dir / folder.name):
        shared.mkdir(exist_ok=True)
        shared.chmod(0o777)
    assert programs.run(ONCE, FLAGS_use_autotune="1") == [False, 1]
    assert len(builds.read_text().split()) == 1
