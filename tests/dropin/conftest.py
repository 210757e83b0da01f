import gc

import pytest
import torch

import autotuned.torch
from autotuned.search import choice

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def stock_afterwards():
    torch.manual_seed(0)
    yield
    autotuned.torch.disable()


@pytest.fixture
def ours_win(monkeypatch):
    """PyTorch's kernel is searched as ever, but never chosen, so that a test of ours can't pass without them."""
    monkeypatch.setattr(choice, "_clearly_beats", lambda trial, stock: True)


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()
