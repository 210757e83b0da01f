"""The device's copies and sums, against their definition one element at a time."""

import contextlib
import math

import numpy as np
import pytest

from autotuned.base.dtypes import EPSILON
from autotuned.core.rearrange import DESTINATION, SOURCE, Total
from autotuned.operators.conv.problem import ConvProblem
from autotuned.operators.conv.rewrites.folding import Folding
from tests.support.families import first_plan
from tests.support.plans import assert_close, rounded, run_plan
from tests.support.problems import DTYPES


def run(device, step, source):
    return run_plan(device, first_plan(step, device), step, {SOURCE: source})[DESTINATION]


def by_definition(copy, source):
    indices = np.indices([axis.size for axis in copy.axes]).reshape(len(copy.axes), -1).T
    inside = np.ones(len(indices), bool)
    for number, window in enumerate(copy.windows):
        at = window.start + indices @ [axis.steps[number] for axis in copy.axes]
        inside &= (at >= 0) & (at < window.size)
    read = inside & (indices < [axis.filled for axis in copy.axes]).all(1)
    sources = copy.starts[SOURCE] + indices @ [axis.source for axis in copy.axes]
    destinations = copy.starts[DESTINATION] + indices @ [axis.destination for axis in copy.axes]
    written = destinations[inside] if copy.crops else destinations
    assert np.array_equal(np.sort(written), np.arange(copy.sizes[DESTINATION]))
    result = np.zeros(copy.sizes[DESTINATION])
    result[destinations[read]] = source[sources[read]]
    return result


@pytest.mark.parametrize(
    ("x", "taps", "stride", "padding", "dtype", "layout", "form"),
    [
        ((3, 72, 12, 14), 1, 1, 0, "bfloat16", "NCHW", "kxk.c1.nhwc"),
        ((2, 40, 9, 11), 1, 1, 0, "float16", "NCHW", "kxk.c1.nhwc"),
        ((2, 36, 10, 14), 1, 1, 0, "float32", "NCHW", "kxk.c1.nhwc"),
        ((2, 35, 7, 5), 1, 1, 0, "bfloat16", "NHWC", "kxk.c8.nhwc"),
        ((2, 64, 9, 9), 1, 2, 0, "float64", "NHWC", "uxu.c1.nhwc"),
        ((2, 3, 64, 48), 16, 16, 0, "bfloat16", "NCHW", "uxu.c8.nhwc"),
        ((2, 3, 38, 40), 7, 2, 3, "bfloat16", "NHWC", "1x4.c16.nhwc"),
        ((1, 2, 7, 9, 11), 3, 2, 1, "float32", "NCDHW", "1x1x2.c8.nhwc"),
    ],
)
def test_packing_and_unpacking(device, rng, x, taps, stride, padding, dtype, layout, form):
    weight = (8, x[1], *[taps] * (len(x) - 2))
    problem = ConvProblem(input=x, weight=weight, stride=stride, padding=padding, dtype=dtype, layout=layout)
    packing = Folding.parse(form).fold(problem.computation).x
    for copy in (packing.pack(), packing.unpack()):
        source = rounded(rng.normal(size=copy.sizes[SOURCE]), dtype)
        assert np.array_equal(run(device, copy, source), by_definition(copy, source))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_total_is_rounded_only_once(device, rng, dtype):
    for parts, size, pitch in [(2, 1001, 1024), (19, 77, 77), (700, 33, 40)]:
        source = rounded(rng.uniform(0.5, 1, (parts, pitch)), dtype)
        wanted = source[:, :size].sum(0)
        tolerance = wanted * (EPSILON[dtype] + (dtype in ("float32", "float64")) * 32 * EPSILON[dtype])
        assert_close(run(device, Total(parts, size, pitch, dtype), source), wanted, tolerance)


def test_a_copy_reaches_past_four_gigabytes(device):
    if device.name == "cpu" or device.free_memory() < 12 << 30:
        pytest.skip("needs a GPU with 12 GB")
    x = (65, 128, 513, 513)
    problem = ConvProblem(input=x, weight=(8, 128, 1, 1), dtype="float16")
    copy = Folding.parse("kxk.c1.nhwc").fold(problem.computation).x.pack()
    image = (np.arange(math.prod(x[1:])) % 2039).astype(np.float16)
    last = (x[0] - 1) * image.nbytes
    with contextlib.ExitStack() as stack:
        source, destination = pointers = [device.allocate(last + image.nbytes) for _ in range(2)]
        for pointer in pointers:
            stack.callback(device.free, pointer)
            device.fill(pointer, 0, last + image.nbytes)
        device.copy(source + last, image.ctypes.data, image.nbytes)
        first_plan(copy, device).run(pointers, 0, 0, ())
        device.synchronize()
        got = device.read(destination + last, "uint16", image.size)
    assert np.array_equal(got.reshape(-1, x[1]).T.ravel(), image.view(np.uint16))
