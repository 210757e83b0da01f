"""What the drop-in takes on an AMD GPU. PyTorch's CPU build makes the calls, and they are planned for rocm:0."""

import types

import pytest
import torch

from autotuned.dropin import install, route
from autotuned.dropin.platform import CPU
from autotuned.operators.registry import OPERATORS
from tests.support import programs


def test_only_convolutions_and_batch_norms_are_taken_over():
    kernels = install.kernels_of(OPERATORS.values(), [types.SimpleNamespace(name="rocm")])
    taken = {kernel.aten.name.removesuffix("_backward") for kernel in kernels}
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


@pytest.mark.parametrize("hook", ["0", "1"])
def test_pytorchs_call_of_miopen_never_runs_for_a_plane_that_it_misreads(hook):
    """The CPU's batch norm plays MIOpen's, and gives NaN so that we can tell when it has run."""
    program = """
    import types, pytest, torch, autotuned.torch
    from tests.support import commands
    from autotuned.dropin.hook.bridge import HOOK
    from autotuned.operators.batch_norm import aten
    native, backward, *miopens = aten.kernels(types.SimpleNamespace(name="rocm"))
    assert miopens[0].is_wrong_for is miopens[1].is_wrong_for
    usual, played = aten.kernels, [native._replace(is_wrong_for=miopens[0].is_wrong_for), backward]
    aten.kernels = lambda platform: played if platform.name == "cpu" else usual(platform)
    library = torch.library.Library("aten", "IMPL")
    library.impl("native_batch_norm", lambda x, *rest: (x * torch.nan, x.new_ones(2), x.new_ones(2)), "CPU")
    autotuned.torch.enable(search=False)

    def is_ours(plane):
        x = torch.randn(1, 2, plane)
        return torch.allclose(torch.nn.functional.batch_norm(x, None, None, training=True), x, atol=0.5)

    planes = range(4100, 4300)  # far more than are looked up at first sight
    seen = [[plane for plane in planes if is_ours(plane)] for _ in range(2)]
    with at.tuning_policy("SEARCH"):
        assert is_ours(4101) and is_ours(4101) and at.autotune_status()["searches"] == 1

    planned = at.autotune_status()["cache_size"]
    for plane in range(5000, 5300):
        torch.nn.functional.batch_norm(torch.ones(1, 2, plane), torch.zeros(2), torch.ones(2))
    assert at.autotune_status()["cache_size"] < planned + 150  # inference is never misread, so it is only counted

    for family in ("onednn", "numpy"):
        commands.run("ban", "--all", family)
    with pytest.raises(at.BackendError):
        is_ours(4401)
    print(json.dumps([HOOK.is_running, *seen]))
    """
    odd = [plane for plane in range(4100, 4300) if plane % 4]
    assert programs.run(program, AUTOTUNED_HOOK=hook) == [hook == "1", odd, odd]
