import pytest

from autotuned.devices.registry import get_device, present_devices
from tests.support import rocm


def pytest_generate_tests(metafunc):
    """Tests that take `any_device` run on the best device and the CPU, and under `make miopen` on MIOpen."""
    if "any_device" in metafunc.fixturenames:
        names = ["rocm:0"] if rocm.REAL_MIOPEN else dict.fromkeys([present_devices(most=1)[0].name, "cpu"])
        metafunc.parametrize("any_device", names, indirect=True)


@pytest.fixture
def any_device(request):
    return get_device(request.param)


@pytest.fixture(scope="session")
def nvidia_gpu():
    if (best := present_devices(most=1)[0]).name != "cuda:0":
        pytest.skip("needs an NVIDIA GPU")
    return best
