import pytest

from autotuned.devices.registry import get_device, present_devices
from tests.support import rocm

DOUBLE = "miopen-double"


def pytest_generate_tests(metafunc):
    """Tests that take `any_device` run on the best device, the CPU and MIOpen's test double."""
    if "any_device" in metafunc.fixturenames:
        names = dict.fromkeys([present_devices(most=1)[0].name, "cpu", DOUBLE])
        metafunc.parametrize("any_device", names, indirect=True)


@pytest.fixture
def any_device(request, monkeypatch, tmp_path_factory):
    if request.param == DOUBLE:
        rocm.select(monkeypatch, rocm.compiled(tmp_path_factory))
        return get_device("rocm:0")
    return get_device(request.param)


@pytest.fixture(scope="session")
def nvidia_gpu():
    if (best := present_devices(most=1)[0]).name != "cuda:0":
        pytest.skip("needs an NVIDIA GPU")
    return best
