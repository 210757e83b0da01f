import os
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from autotuned.base import settings
from tests.support.daemons import end_daemons

# Threads that spin while they wait take milliseconds a kernel on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# The native hook is kept in the checkout, and not in the cache of whoever runs the tests.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / "build" / "test-cache")
# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def built_hook():
    """Otherwise the first job of some test would start a build, and leave it running."""
    built = subprocess.run([sys.executable, "-m", "autotuned", "doctor", "--build"], capture_output=True, text=True)
    assert "hook: native" in built.stdout, built.stdout + built.stderr


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch, request):
    """Give each test, and the processes that it starts, default settings and a store of its own."""
    for name in [*settings.SETTINGS, "MIOPEN_FIND_ENFORCE"]:
        monkeypatch.delenv(name, raising=False)
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AUTOTUNED_DIR", os.fspath(directory))
    # On a busy machine a later process would time a record again, and tests count searches.
    monkeypatch.setenv("AUTOTUNED_THRESHOLD", "0")
    monkeypatch.setattr(settings, "_values", {})
    scratch = [request.getfixturevalue("tmp_path")] if "tmp_path" in request.fixturenames else []
    yield directory
    if started := sys.modules.get("autotuned.runtime.process"):
        started.shut_down()
    end_daemons(directory, *scratch)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each of its parameters draws other problems."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
