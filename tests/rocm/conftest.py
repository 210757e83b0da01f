import os
import shutil
import subprocess

import pytest

from autotuned.devices.registry import get_device
from autotuned.operators import conv
from tests.support import rocm
from tests.support.programs import ROOT

collect_ignore = [] if rocm.REAL_MIOPEN else ["real"]


@pytest.fixture
def old_release():
    """Tests override it by parametrising."""
    return False


@pytest.fixture
def double(tmp_path_factory, tmp_path, monkeypatch, old_release):
    """A copy of its own, so that each test starts with empty databases."""
    path = shutil.copy(rocm.compiled(tmp_path_factory, old_release), tmp_path)
    rocm.select(monkeypatch, path)
    return rocm.StandIn(path)


@pytest.fixture
def device(double):
    return get_device("rocm:0")


@pytest.fixture
def family(device):
    return conv.OPERATOR.families(device)[0]


@pytest.fixture
def run(double, tmp_path):
    """Runs a process; gives its output and the double's counts."""

    def run(*command, **variables):
        report = tmp_path / "report"
        report.write_text("")
        environment = os.environ | variables | {"STAND_IN_REPORT": os.fspath(report)}
        done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        events = rocm.parse_report(report.read_text())
        assert events["refusals"] == 0, done.stderr
        return done.stdout, events

    return run
