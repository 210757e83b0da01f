"""Our depthwise kernels, on shapes that reach each of their paths."""

import copy
import dataclasses

import numpy as np
import pytest

from autotuned.base.errors import BackendError
from autotuned.core.epilogue import Epilogue
from autotuned.core.plan import Task
from autotuned.operators.conv.convolution import DIRECTIONS, Convolution
from autotuned.operators.conv.depthwise import pixels, planes
from autotuned.operators.conv.depthwise.family import DepthwiseFamily
from autotuned.operators.conv.depthwise.sweep import Sweep
from tests.support.plans import random_case, run_plan
from tests.support.problems import pick

# Taps, strides, dtype, and a factor of the channels. Each takes compiles of its own, which its shapes share.
FILTERS = {
    "3x3": ((3, 3), (1, 1), "bfloat16", 4),
    "3x3 by 2": ((3, 3), (2, 2), "bfloat16", 4),
    "5x5 by 2": ((5, 5), (2, 2), "float16", 2),
    "7x7": ((7, 7), (1, 1), "bfloat16", 2),
    "4x2 by 3x1": ((4, 2), (3, 1), "float32", 2),
    "31 in one dimension": ((31,), (1,), "float16", 1),
}
# Images, channels over their factor, and size: many small planes, few channels, several blocks to a pixel, bands.
SHAPES = [(67, 9, 7, 7), (41, 1, 13, 14), (2, 67, 6, 13), (3, 2, 101, 97)]


@pytest.fixture(scope="module")
def device(nvidia_gpu):
    """Planned for as if it were small, so that blocks loop over tensors that are quick to check."""
    small = copy.copy(nvidia_gpu)
    small.modules, small.processors = nvidia_gpu.modules, 1
    return small


def depthwise(x, taps, stride, before=None, after=None, **fields):
    before = before or tuple(count // 2 for count in taps)
    axes = zip(x[2:], taps, stride, before, after or before, strict=True)
    y = [(size + low + high - count) // step + 1 for size, count, step, low, high in axes]
    fields = {"direction": "forward", "dtype": "bfloat16", "channels_last": False, "allow_tf32": False} | fields
    shapes = {"x": x, "w": (x[1], 1, *taps), "y": (*x[:2], *y)}
    return Convolution(**shapes, stride=stride, padding=before, dilation=(1,) * len(y), groups=x[1], **fields)


def check_candidates(device, conv, rng):
    family, task, case = DepthwiseFamily(device), Task(conv, device), random_case(conv, rng)
    candidates = family.candidates(task)
    assert 0 < len(candidates) <= 8
    for candidate in candidates:
        plan = family.build(task, candidate.detail, {})
        case.check(run_plan(device, plan, conv, case.inputs, case.scalars), f"{candidate.detail} on {conv}")


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", FILTERS)
def test_every_candidate_is_right(device, name, channels_last):
    taps, stride, dtype, factor = FILTERS[name]
    rng = np.random.default_rng([*taps, *stride, channels_last])
    for direction in DIRECTIONS:
        fields = {"direction": direction, "dtype": dtype, "channels_last": channels_last}
        for index, (images, channels, *sizes) in enumerate(SHAPES):
            x = (images, channels * factor, *sizes[-len(taps) :])
            epilogue = Epilogue(bias=direction != "backward_weight" and index % 2 == 0)
            check_candidates(device, depthwise(x, taps, stride, epilogue=epilogue, **fields), rng)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_any_padding(device, stride, channels_last):
    rng = np.random.default_rng(stride)
    for direction in DIRECTIONS:
        for _ in range(12):
            before, after = ([pick(rng, 0, 0, 1, 2, 4, 9, *cut) for _ in "hw"] for cut in ((), (-1,)))
            x = (pick(rng, 1, 3), pick(rng, 1, 3, 5), pick(rng, 6, 7, 16, 33), pick(rng, 6, 7, 13))
            fields = {"direction": direction, "dtype": "float32", "channels_last": channels_last}
            check_candidates(device, depthwise(x, (5, 5), (stride, stride), tuple(before), after, **fields), rng)


@pytest.mark.parametrize("detail", ["", "v4c7r7w1", "v1c7r99w1", "v1c99r7w1", "v1c7r0w1"])
def test_a_foreign_name_is_refused(device, detail):
    task = Task(depthwise((2, 6, 14, 14), (3, 3), (1, 1), channels_last=True), device)
    with pytest.raises(BackendError, match="depthwise kernel"):
        DepthwiseFamily(device).build(task, detail, {})


@pytest.mark.parametrize(
    "change",
    [
        {"groups": 4, "w": (8, 2, 3, 3)},
        {"w": (16, 1, 3, 3), "y": (2, 16, 14, 14)},
        {"dilation": (2, 2), "padding": (2, 2)},
        {"dtype": "float64"},
        {"epilogue": Epilogue(bias=True, activation="relu")},
        {"w": (8, 1, 13, 13), "padding": (6, 6)},
        {"x": (1 << 24, 8, 14, 14), "y": (1 << 24, 8, 14, 14)},
    ],
)
def test_other_convolutions_are_declined(change):
    conv = depthwise((2, 8, 14, 14), (3, 3), (1, 1))
    assert Sweep.of(conv)
    assert Sweep.of(dataclasses.replace(conv, **change)) is None


@pytest.mark.parametrize("layout", [pixels, planes])
def test_a_models_layers_share_their_compiles(layout):
    sources = set()
    for channels, size in [(32, 112), (144, 56), (192, 28), (384, 14), (960, 7)]:
        for direction in DIRECTIONS:
            x = (256, channels, size, size)
            sweep = Sweep.of(depthwise(x, (3, 3), (1, 1), direction=direction, channels_last=layout is pixels))
            sources |= {sweep.source(config) for config in layout.configs(sweep, 132)}
    assert 0 < len(sources) <= 4
