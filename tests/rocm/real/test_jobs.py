"""Whole processes, as users start them."""

import json
import subprocess

from tests.support import rocm
from tests.support.programs import ROOT


def run(*arguments):
    done = subprocess.run([f"{rocm.REAL_MIOPEN}/python", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout), done.stderr


def test_the_self_test_passes_with_its_awkward_sizes():
    findings = run("-m", "autotuned", "doctor", "--self-test", "--device", "rocm:0", "--json")[0]["findings"]
    statuses = {found["name"]: found["status"] for found in findings if found["section"] == "Self-test on rocm:0"}
    assert all(status == ("absent" if "float64" in name else "ok") for name, status in statuses.items())
    assert all(any(size in name for name in statuses) for size in ("x35x35", "x65x65", "w=24x1x5x1x1"))


def test_a_second_process_runs_the_winner_and_miopen_prints_nothing(monkeypatch):
    (_, found, tuned), errors = run("-m", "tests.rocm.job", "conv", "find", "conv")
    assert (tuned, errors) == (found[0], "")
    monkeypatch.setenv("AUTOTUNED_FROZEN", "1")
    assert run("-m", "tests.rocm.job", "conv") == ([tuned], "")


def test_a_solver_that_does_not_compile_does_not_end_the_search():
    """On rocm:1, a gfx90a, Find tries kernels for matrix cores, which can't be compiled for this processor."""
    problem = "at.ConvProblem(input=(2, 16, 7, 17), weight=(8, 16, 3, 3), padding=1)"
    found, errors = run("-c", f"import autotuned as at; print(len(at.Handle('rocm:1').find({problem})))")
    assert found > 0 and "could not run Find" in errors
