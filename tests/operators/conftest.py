from importlib.util import find_spec

from autotuned.devices.registry import present_devices
from tests.support.kinds import CupyKind, NumpyKind, TorchKind


def pytest_generate_tests(metafunc):
    """Tests that take `kind` run with each framework's tensors, on the CPU and on the best GPU."""
    if "kind" in metafunc.fixturenames:
        kinds = {"numpy": NumpyKind(), "torch-cpu": TorchKind("cpu")}
        if present_devices(most=1)[0].name == "cuda:0":
            kinds |= {"torch-cuda": TorchKind("cuda:0")} | ({"cupy": CupyKind()} if find_spec("cupy") else {})
        metafunc.parametrize("kind", kinds.values(), ids=kinds)
