"""Real Triton in real processes: on the GPU if there is one, and else in Triton's interpreter."""

import importlib.util

import pytest
import torch

from tests.support.jobs import Job

SETUP = """
import torch, triton
import autotuned.torch
from tests.support import triton_kernels as k
if k.DEVICE == "cpu" and not triton.knobs.runtime.interpret:
    from tests.support.triton_driver import stand_in
    stand_in()
kernel = k.make()
"""


@pytest.fixture(autouse=True)
def triton_settings(monkeypatch, tmp_path_factory):
    if importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed; .ci/triton runs these tests with it")
    monkeypatch.setenv("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton-cache"))


@pytest.fixture
def start():
    """Starts jobs side by side, one for each dict of variables, with the switch on and a `kernel` to launch."""

    def start(*environments):
        jobs = [Job(**{"FLAGS_use_autotune": "1"} | environment) for environment in environments]
        for job in jobs:
            job.begin(SETUP)
        for job in jobs:
            job.wait()
        return jobs

    return start


@pytest.fixture
def job(start):
    return start({})[0]
