import os
import sys
import zlib

import numpy as np
import pytest

from autotuned.base import settings
from tests.support.daemons import end_daemons

# Threads that spin while they wait take milliseconds a kernel on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch, request):
    """Give each test, and the processes that it starts, default settings and a store of its own."""
    for name in [*settings.SETTINGS, "MIOPEN_FIND_ENFORCE"]:
        monkeypatch.delenv(name, raising=False)
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AUTOTUNED_DIR", os.fspath(directory))
    monkeypatch.setattr(settings, "_values", {})
    scratch = [request.getfixturevalue("tmp_path")] if "tmp_path" in request.fixturenames else []
    yield directory
    if tuner := sys.modules.get("autotuned.runtime.tuner"):
        tuner.shut_down()
    end_daemons(directory, *scratch)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each of its parameters draws other problems."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
