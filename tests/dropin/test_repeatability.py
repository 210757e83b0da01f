"""A program that asks for repeatable results gets the same bits, whatever the store holds."""

import contextlib
import copy

import pytest
import torch

import autotuned as at
import autotuned.torch
from autotuned.runtime.process import shut_down
from tests.support.commands import report
from tests.support.dropin import dropin, run_by_us, small_model

SWITCHES = {
    "use_deterministic_algorithms": torch.use_deterministic_algorithms,
    "cudnn.deterministic": torch._C._set_cudnn_deterministic,
    "mkldnn.deterministic": torch._C._set_mkldnn_deterministic,
    "our flag": lambda on: at.set_flags({"FLAGS_cudnn_deterministic": on}),
}


@contextlib.contextmanager
def asked(switch):
    switch(True)
    try:
        yield
    finally:
        switch(False)
        torch._C._set_cudnn_deterministic(False)


def trained(model, images):
    """As a process of its own would."""
    shut_down()
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        with torch.autocast("cuda", torch.bfloat16, enabled=images.is_cuda):
            model[:4](images).square().mean().backward()
        optimizer.step()
    return [parameter.detach().cpu().numpy().tobytes() for parameter in model.parameters()]


@pytest.mark.parametrize("switch", SWITCHES)
def test_cold_searching_and_warm_runs_agree_and_say_so_once(switch, device, ours_win, caplog):
    if (switch, device) == ("mkldnn.deterministic", "cuda"):
        pytest.skip("PyTorch's own GPU kernels don't heed it")
    # On a GPU it is large enough for the kernels that a fixed rule chooses.
    model, images = small_model().to(device), torch.randn(8, 3, *[16 if device == "cpu" else 256] * 2, device=device)
    with asked(SWITCHES[switch]):
        autotuned.torch.enable()
        cold = trained(model, images)
        assert caplog.text.count("repeatable results were asked for") == 1
        assert bool(run_by_us()) == (device == "cuda")
        with at.tuning_policy("SEARCH"):
            searching = trained(model, images)
        assert at.autotune_status()["searches"] == 7
        assert cold == searching == trained(model, images)
        assert at.autotune_status()["tuned_rate"] == 0


def test_tuning_what_the_job_saw_and_freezing_runs_the_winners(device):
    model, images = small_model().to(device), torch.randn(8, 3, 16, 16, device=device)
    with asked(torch.use_deterministic_algorithms):
        autotuned.torch.enable()
        trained(model, images)
        at.choices()  # as the job's exit does
        shut_down()
        assert len(report("tune", "--seen")["problems"]) == 7
        at.set_flags({"AUTOTUNED_FROZEN": True})
        assert trained(model, images) == trained(model, images)
        assert at.autotune_status()["tuned_rate"] == 1


def test_a_search_never_changes_pytorchs_switches(device, monkeypatch):
    changed = []
    for setter in ("_set_cudnn_deterministic", "_set_fp32_precision_setter", "_set_cudnn_allow_tf32"):
        monkeypatch.setattr(torch._C, setter, lambda *arguments: changed.append(arguments))
    with dropin():
        trained(small_model().to(device), torch.randn(8, 3, 16, 16, device=device))
        torch.conv2d(*[torch.ones(4, 4, 3, 3, device=device)] * 2)
    assert at.autotune_status()["searches"] >= 8
    assert changed == []
