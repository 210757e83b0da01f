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
    on_gpu = {kernel.name: kernel for kernel in aten.kernels(GPU)}
    for kernel in install._kernels if not HAS_GPU else ():
        monkeypatch.setattr(kernel, "aten", on_gpu.get(kernel.aten.name, kernel.aten))

    def start():
        autotuned.torch.enable()
        w = torch.ones(1, 1, 1, device=DEVICE)
        for size in range(300):
            x = torch.ones(1, 1, 1 + size, device=DEVICE)
            torch.ops.aten.convolution_backward(F.conv1d(x, w), x, w, None, [1], [0], [1], False, [0], 1, [False] * 3)

    return start


def passes(x, w, bias, **options):
    tensors = [tensor.detach().requires_grad_() for tensor in (x, w, bias) if tensor is not None]
    for _ in range(100):  # no first sight is looked up
        SIGHTINGS.note_lookup(False)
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
