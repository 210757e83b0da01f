"""A job that keeps meeting new sizes runs their 1x1 convolutions as matrix products, which cuDNN need not plan."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
import autotuned.torch
from autotuned.dropin import install
from autotuned.dropin.platform import GPU
from autotuned.operators.conv import aten
from autotuned.runtime.process import SIGHTINGS
from tests.support.dropin import assert_alike, our_frames
from tests.support.light import DEVICE, HAS_GPU

FORMATS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


@pytest.fixture
def varying(monkeypatch):
    """Starts such a job. Without a GPU, the CPU's convolutions get the GPU's stand-ins."""
    autotuned.torch.enable(), autotuned.torch.disable()  # lists the kernels
    usual, SIGHTINGS.credit_a_second = SIGHTINGS.credit_a_second, 0  # so that no first sight is looked up
    on_gpu = {kernel.name: kernel for kernel in aten.kernels(GPU)}
    for kernel in install._kernels if not HAS_GPU else ():
        monkeypatch.setattr(kernel, "aten", on_gpu.get(kernel.aten.name, kernel.aten))

    def start():
        autotuned.torch.enable()
        w = torch.ones(1, 1, 1, device=DEVICE)
        for size in range(300):
            x = torch.ones(1, 1, 1 + size, device=DEVICE)
            torch.ops.aten.convolution_backward(F.conv1d(x, w), x, w, None, [1], [0], [1], False, [0], 1, [False] * 3)

    yield start
    SIGHTINGS.credit_a_second = usual


def passes(x, w, bias, **options):
    tensors = [tensor.detach().requires_grad_() for tensor in (x, w, bias) if tensor is not None]
    with torch.autograd.set_multithreading_enabled(False):
        y = F.conv2d(*tensors, **options)
        return y, *torch.autograd.grad(y, tensors, y.detach())


def layer(layout, filters, has_bias, width=32, taps=1, dtype=torch.bfloat16):
    x, w = (
        torch.randn(shape, device=DEVICE, dtype=dtype).to(memory_format=FORMATS[layout])
        for shape in ((2, 16, 24, width), (filters, 16, taps, taps))
    )
    return x, w / 4, torch.randn(filters, device=DEVICE, dtype=dtype) if has_bias else None


def products_in(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return sum(event.name in ("aten::mm", "aten::bmm") for event in profile.events())


@pytest.mark.parametrize("layout", FORMATS)
def test_results_are_pytorchs_and_later_calls_stay_in_the_hook(layout, varying):
    layers = [layer(layout, *options) for options in itertools.product((8, 40), (False, True))]
    wanted = [passes(*each) for each in layers]
    varying()
    assert_alike([passes(*each) for each in layers], wanted)
    before, again = at.autotune_status()["hits"], []
    assert our_frames(lambda: again.extend(passes(*each) for each in layers)) == []
    assert_alike(again, wanted)
    assert at.autotune_status()["hits"] - before == 3 * len(layers)
    assert products_in(lambda: passes(*layers[0])) == (3 if layout == "NHWC" else 2)


def test_other_layers_and_sizes_that_recur_keep_their_kernels(varying):
    others = [layer("NCHW", 8, False, taps=3), layer("NHWC", 8, True, dtype=torch.float16), layer("NCHW", 8, False, 15)]
    options = [{}, {"stride": 2}, {}]
    wanted, steady = (
        [passes(*each, **more) for each, more in zip(others, options, strict=True)],
        layer("NCHW", 24, True),
    )
    varying()
    at.set_flags({"AUTOTUNED_BUDGET_S": 0})
    assert_alike([passes(*each, **more) for each, more in zip(others, options, strict=True)], wanted)
    first = products_in(lambda: passes(*steady))
    for _ in range(5):
        at.step(), passes(*steady)
    assert products_in(lambda: passes(*steady)) == first - 2


def test_odd_strides_and_autocast_change_nothing(varying):
    x, w, _ = layer("NHWC", 8, False, dtype=torch.float16)
    # These lie with channels last, and PyTorch takes them for channels first.
    odd = [x[0].unsqueeze(0), x.flatten(2).unsqueeze(-1)]

    def outcomes():
        found = [passes(each, w.flatten().view(w.shape), None) for each in odd]
        for _ in range(2):
            y = F.conv2d(x.requires_grad_(), w)
            with torch.autocast(DEVICE, torch.bfloat16):
                found.append(torch.autograd.grad(y, x, y.detach()))
        return found

    wanted = outcomes()
    varying()
    assert_alike(outcomes(), wanted, tolerance=1e-3)
