"""What the drop-in takes on an AMD GPU. PyTorch's CPU build makes the calls, and they are planned for rocm:0."""

import types

import pytest
import torch

from autotuned.dropin import install, route
from autotuned.dropin.platform import CPU
from autotuned.operators.registry import OPERATORS


def test_only_convolutions_and_batch_norms_are_taken_over(monkeypatch):
    monkeypatch.setattr(install, "PLATFORMS", [types.SimpleNamespace(name="rocm")])
    taken = {kernel.aten.name.removesuffix("_backward") for kernel in install.kernels_of(OPERATORS.values())}
    assert taken == {"convolution", "native_batch_norm", "miopen_batch_norm"}


@pytest.mark.parametrize(
    ("name", "dtype", "old_release", "is_taken"),
    [
        ("convolution", torch.float32, False, True),
        ("convolution", torch.float64, False, False),
        ("native_batch_norm", torch.float64, False, False),
        ("native_batch_norm", torch.bfloat16, False, True),
        ("native_batch_norm", torch.bfloat16, True, False),
    ],
)
def test_a_call_that_miopen_cannot_run_is_declined_in_silence(device, monkeypatch, caplog, name, dtype, is_taken):
    monkeypatch.setattr(route, "get_device", lambda name: device)
    x, vector = torch.ones(2, 3, 4, 4, dtype=dtype), torch.ones(3, dtype=torch.promote_types(dtype, torch.float32))
    if name == "convolution":
        arguments = (x, x, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    else:
        arguments = (x, vector, vector, None, None, True, 0.1, 1e-5)
    kernel = next(each for each in install.kernels_of(OPERATORS.values()) if each.aten.name == name)
    assert bool(kernel.plan(b"a signature", CPU.settings(arguments), arguments).parts) == is_taken
    assert not caplog.text
