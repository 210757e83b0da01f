import shutil

import numpy as np
import pytest

from autotuned.backends.registry import get_device
from tests.support import rocm


@pytest.fixture
def old_release():
    """Tests override it by parametrising."""
    return False


@pytest.fixture
def double(tmp_path_factory, tmp_path, monkeypatch, old_release):
    """A copy of its own, so that each test starts with empty databases."""
    path = shutil.copy(rocm.compiled(tmp_path_factory, old_release), tmp_path)
    rocm.select(monkeypatch, path)
    return rocm.Double(path)


@pytest.fixture
def device(double):
    return get_device("rocm:0")


@pytest.fixture
def family(device):
    return device.families[0]


@pytest.fixture
def rng():
    return np.random.default_rng(6)
