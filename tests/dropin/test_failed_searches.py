"""A search that fails inside a call leaves nothing of the job's for the garbage collector."""

import weakref
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autotuned as at
from autotuned.base.errors import BackendError, OutOfMemory
from tests.support.dropin import dropin

pytestmark = pytest.mark.usefixtures("no_collections")


def frees_its_activation(work):
    """A frame that outlives its call keeps its variables, and the frames of all its callers."""

    def forward():
        activation = torch.ones(1, 4, 6, 6)
        work(activation)
        return weakref.ref(activation)

    return forward()() is None


@pytest.mark.parametrize(
    ("place", "kind"),
    [
        ("dropin.stock._TorchPlan._prepare", torch.OutOfMemoryError),
        ("dropin.stock._TorchPlan._prepare", RuntimeError),
        ("search.testbed.Testbed._allocate", OutOfMemory),
        ("dropin.stock._TorchFamily.build", OutOfMemory),
        ("dropin.stock._TorchFamily.build", BackendError),
    ],
)
def test_an_operators_search_keeps_no_activation(place, kind, monkeypatch):
    monkeypatch.setattr(f"autotuned.{place}", fail := Mock(side_effect=kind))
    with dropin():
        assert frees_its_activation(lambda x: F.conv2d(x, torch.ones(4, 4, 3, 3)))
    assert fail.called


@pytest.mark.parametrize("copies_fail", [False, True])
def test_a_tunables_search_keeps_no_activation(copies_fail, monkeypatch):
    fail = Mock(side_effect=MemoryError)

    @at.tunable(group="double", configs=[{"fails": False}, {"fails": True}])
    def double(x, *, fails):
        return fail() if fails else 2 * x

    if copies_fail:
        monkeypatch.setattr("autotuned.tunables.scratch._twins", fail)
    with at.tuning_policy("SEARCH"):
        assert frees_its_activation(lambda _: double(np.ones(4)))
    assert fail.called
