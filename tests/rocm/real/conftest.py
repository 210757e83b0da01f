import pytest

from autotuned.devices.registry import get_device
from tests.support import rocm


@pytest.fixture
def device():
    return get_device("rocm:0")


@pytest.fixture(autouse=True)
def hip():
    stand_in = rocm.StandIn(f"{rocm.REAL_MIOPEN}/lib/libamdhip64.so.6")
    yield stand_in
    assert stand_in.events()["refusals"] == 0
