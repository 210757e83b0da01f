import contextlib

import pytest

from autotuned.cache.client import Client
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.operators.conv.problem import ConvProblem
from tests.support import rocm


@pytest.fixture(autouse=True)
def without_torch(tmp_path_factory, monkeypatch):
    """Importing PyTorch would be most of each command's time."""
    directory = tmp_path_factory.mktemp("site")
    (directory / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(directory))


@pytest.fixture
def two_gpus(tmp_path_factory, monkeypatch):
    """The MIOpen double's devices, which are of different models."""
    rocm.select(monkeypatch, rocm.compiled(tmp_path_factory))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def store():
    """Hands the daemon a record of known times, the first being the heuristic's, and returns its id."""

    def store(*trials, batch=2, model="Card, 8 SMs", library="vendor 9.1", generation=1, **key):
        problem = ConvProblem(input=(batch, 4, 9, 9), weight=(6, 4, 3, 3)).stored_fields()
        key = Key(**{"group": "conv", "problem": problem, "device": model, "library": library} | key)
        trials = trials or (Trial("a/usual", 20.0), Trial("a/quick", 10.0))
        with contextlib.closing(Client()) as client:
            client.submit(Record(key, generation, trials=trials, heuristic=trials[0].name))
        return key.id

    return store
