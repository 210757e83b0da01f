import pytest

from autotuned.devices.registry import present_devices


@pytest.fixture
def device():
    """A GPU if there is one, else the CPU."""
    best = present_devices(most=1)[0]
    if best.name.startswith("rocm"):
        pytest.skip("there are no copy kernels for AMD GPUs")
    return best
