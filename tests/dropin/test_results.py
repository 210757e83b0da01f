"""Values, strides, dtypes and errors are PyTorch's."""

import contextlib
import itertools
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
from autotuned.dropin.platform import CPU
from autotuned.dropin.route import CallRoute
from autotuned.dropin.translation import AtenKernel
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm import aten as batch_norm
from autotuned.runtime.process import process
from tests.support.dropin import assert_alike, dropin, run_by_us, unsearched_kernels_of_ours
from tests.support.kinds import ARRANGEMENTS, TorchKind

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def drawn(rng, shape, dtype, device, arrangements=("first", "last", *ARRANGEMENTS)):
    return TorchKind(device).make(rng.normal(size=shape), dtype, rng.choice(arrangements))


def described(*tensors):
    return [tensor if tensor is None else (tensor.dtype, tuple(tensor.shape), tensor.stride()) for tensor in tensors]


def calls():
    return at.autotune_status()["hits"] + at.autotune_status()["misses"]


def test_convolutions(device, rng, monkeypatch):
    for _ in range(150 if device == "cpu" else 60):
        rank, groups, transposed = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 4])), bool(rng.random() < 0.25)
        inner, outer = (int(size) for size in rng.choice([1, 1, 3, 8], 2))
        taps, stride, dilation = ([int(size) for size in rng.choice(sizes, rank)] for sizes in ([1, 3], [1, 2], [1, 2]))
        dilation = dilation if rng.random() < 0.3 else [1] * rank
        padding = [step * (size // 2) for size, step in zip(taps, dilation, strict=True)]
        dtype = str(rng.choice(["float32", "float32", "bfloat16", "float64"]))
        x = drawn(rng, (rng.choice([1, 2, 17]), inner * groups, *rng.choice([1, 5, 6], rank)), dtype, device)
        w = drawn(rng, (inner * groups, outer, *taps) if transposed else (outer * groups, inner, *taps), dtype, device)
        bias = drawn(rng, (outer * groups,), dtype, device) if rng.random() < 0.5 else None
        geometry = stride, padding, dilation, transposed, [0] * rank, groups
        dy = drawn(rng, aten.convolution(x, w, bias, *geometry).shape, dtype, device)
        mask = [bool(rng.random() < 0.8), True, bias is not None]

        def passes(x, w, bias, dy, geometry=geometry, mask=mask):
            gradients = aten.convolution_backward(dy, x, w, [dy.shape[1]], *geometry, mask)
            return aten.convolution(x, w, bias, *geometry), *itertools.compress(gradients, mask)

        # Only the form is taken from PyTorch's kernels of this dtype, some of which are wrong on such odd shapes.
        tensors, before = (x, w, bias, dy), calls()
        exact = passes(*(tensor if tensor is None else tensor.double() for tensor in tensors))
        wanted = [form.copy_(values) for form, values in zip(passes(*tensors), exact, strict=True)]
        with unsearched_kernels_of_ours(monkeypatch):
            for runner in ("Python", "the hook"):
                assert_alike(passes(*tensors), wanted, f"{runner}: {described(*tensors)} {geometry} {mask}")
        assert calls() - before == 2 * (2 + mask[0])


def test_batch_norms(device, rng, monkeypatch):
    # Under stock PyTorch, cuDNN's batch norm faults on misaligned tensors.
    taken, odd = 0, "misaligned" if device == "cpu" else "first"
    gradients = ("first", "last", "first", "last", odd, "every other", "axes reversed")
    for _ in range(150):
        shape = (rng.choice([2, 5]), rng.choice([1, 3, 8]), *rng.choice([1, 4], rng.integers(0, 4)))
        dtype = str(rng.choice(["float32", "float16", "bfloat16", "float64"]))
        x, dy = drawn(rng, shape, dtype, device, ("first", "last")), drawn(rng, shape, dtype, device, gradients)
        wide, training = dtype if rng.random() < 0.1 or "64" in dtype else "float32", bool(rng.random() < 0.7)
        weight, bias, mean, var = (drawn(rng, shape[1:2], wide, device, ("first", odd)) for _ in range(4))
        affine, tracked = rng.random() < 0.8, not training or rng.random() < 0.8

        def passes(x=x, dy=dy, vectors=(weight, bias, mean, var), options=(affine, tracked, training)):
            affine, tracked, training = options
            leaves = [tensor.detach().requires_grad_() for tensor in (x, *vectors[: 2 * affine])]
            running = [vectors[2].clone(), vectors[3].abs() + 0.5] if tracked else [None, None]
            y, *saved, _, _ = torch._batch_norm_impl_index(
                leaves[0], *(leaves[1:] or [None, None]), *running, training, 0.25, 0.1, True
            )
            return y, *saved, *running, *torch.autograd.grad(y, leaves, dy)

        wanted, before = passes(), calls()
        with unsearched_kernels_of_ours(monkeypatch):
            note = f"{described(x, dy, weight)} {affine=} {tracked=} {training=}"
            for runner in ("Python", "the hook"):
                assert_alike(passes(), wanted, f"{runner}: {note}", tolerance=0.05 if "16" in dtype else None)
        taken += calls() - before
    assert taken > 400


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("training", [True, False])
def test_any_forward_may_be_followed_by_any_backward(device, memory_format, dtype, training, monkeypatch):
    x, dy = (torch.randn(6, 16, 5, 5).to(device, dtype, memory_format=memory_format) for _ in range(2))
    conv, norm = torch.nn.Conv2d(16, 16, 3, padding=1).to(device, dtype), torch.nn.BatchNorm2d(16).to(device)
    leaves = x.requires_grad_(), conv.weight, *norm.train(training).parameters()

    def passes(*ours):
        contexts = [unsearched_kernels_of_ours(monkeypatch) if flag else torch.enable_grad() for flag in ours]
        with contexts[0]:
            y = norm(conv(x))
        with contexts[1]:
            return y, *torch.autograd.grad(y, leaves, dy)

    wanted = passes(False, False)
    for pairing in [(True, False), (False, True), (True, True)]:
        got = passes(*pairing)
        assert_alike(got, wanted, pairing, tolerance=2e-4 if dtype == torch.float32 else 0.05)
        assert [tensor.stride() for tensor in got] == [tensor.stride() for tensor in wanted]
    assert len(run_by_us()) >= 4


@pytest.mark.parametrize("vendor", ["cudnn", "miopen"])
def test_the_vendors_operators_take_their_arguments_in_their_own_order(vendor, monkeypatch):
    """Neither operator exists on the CPU, so ours for them are called directly."""
    monkeypatch.setattr(batch_norm, "vendor_of", lambda *_: vendor)
    monkeypatch.setattr(batch_norm, "cudnn_reserve_bytes", lambda x: 0)
    monkeypatch.setattr("autotuned.dropin.route.stock_family", lambda *_: None)

    def call(translate, *arguments):
        settings = CPU.settings(arguments)
        return CallRoute(
            OPERATOR, AtenKernel(vendor, translate), translate(vendor, settings, *arguments), arguments, settings
        ).run(arguments, None)

    x, dy, weight, bias = torch.randn(4, 3, 5), torch.randn(4, 3, 5), torch.randn(3), torch.randn(3)
    results = call(batch_norm.forward, x, weight, bias, None, None, True, 0.1, 1e-3)
    assert len(results) == len(getattr(aten, f"{vendor}_batch_norm").default._schema.returns)
    assert_alike(results[:3], aten.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-3))
    wanted = aten.native_batch_norm_backward(dy, x, weight, None, None, *results[1:3], True, 1e-3, [True] * 3)
    got = call(batch_norm.vendor_backward, x, dy, weight, None, None, *results[1:3], 1e-3, *results[3:])
    assert_alike(got, wanted)


BAD_CALLS = {
    "channels": lambda new: F.conv2d(new(1, 3, 8, 8), new(4, 2, 3, 3)),
    "filter too large": lambda new: F.conv2d(new(1, 2, 2, 2), new(4, 2, 3, 3)),
    "zero stride": lambda new: F.conv2d(new(1, 2, 8, 8), new(4, 2, 3, 3), stride=0),
    "negative padding": lambda new: F.conv2d(new(1, 2, 8, 8), new(4, 2, 3, 3), padding=-1),
    "weight's dtype": lambda new: F.conv2d(new(1, 2, 8, 8), new(4, 2, 3, 3).double()),
    "bias's dtype": lambda new: F.conv2d(new(1, 2, 8, 8), new(4, 2, 3, 3), new(4).double()),
    "bias's size": lambda new: F.conv2d(new(1, 2, 8, 8), new(4, 2, 3, 3), new(5)),
    "output padding": lambda new: F.conv_transpose2d(new(1, 2, 8, 8), new(2, 2, 3, 3), output_padding=3),
    "statistics' size": lambda new: F.batch_norm(new(2, 3, 4), new(4), new(4)),
    "statistics' dtype": lambda new: F.batch_norm(new(2, 3, 4).double(), new(3), new(3), new(3), new(3)),
    "one statistic": lambda new: F.batch_norm(new(2, 3, 4), new(3), None, training=True),
}


@pytest.mark.parametrize("call", BAD_CALLS.values(), ids=BAD_CALLS)
def test_errors_are_pytorchs(call, device):
    def new(*shape):
        return torch.ones(shape, device=device)

    with pytest.raises(Exception) as wanted:
        call(new)
    with dropin(), pytest.raises(wanted.type) as got:
        call(new)
    assert (got.type, str(got.value)) == (wanted.type, str(wanted.value))
    assert calls() == 0


def test_a_caught_lack_of_memory_frees_the_failed_pass_at_once(no_collections, monkeypatch):
    def failing_pass():
        activation = torch.ones(1, 1, 1, 1)
        alive.append(weakref.ref(activation))
        F.conv2d(activation, activation, padding=2**22)

    alive = []
    with unsearched_kernels_of_ours(monkeypatch):
        with contextlib.suppress(RuntimeError):
            failing_pass()
        assert (calls(), alive[0]()) == (1, None)


UNSUPPORTED = {
    "integers": lambda: F.conv2d(torch.ones(1, 2, 4, 4).long(), torch.ones(2, 2, 3, 3).long()),
    "empty batch": lambda: F.conv2d(torch.ones(0, 2, 4, 4), torch.ones(2, 2, 3, 3)),
    "16-bit parameters": lambda: torch.nn.BatchNorm1d(3).bfloat16()(torch.arange(12).bfloat16().view(4, 3)),
    "strided x": lambda: torch.nn.BatchNorm1d(3)(torch.arange(24.0).view(4, 6)[:, ::2]),
}


@pytest.mark.parametrize("call", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_pytorch_gets_what_we_do_not_support(call, caplog):
    wanted = call()
    with dropin():
        assert torch.equal(call(), wanted)
    assert (calls(), caplog.text) == (0, "")


def test_threads_never_share_a_workspace(device, monkeypatch):
    def norms(seed):
        sizes = [(1 + (seed + turn) % 4, 64, 24, 24) for turn in range(12)]
        inputs = [(torch.arange(math.prod(size), device=device) + seed).sin().view(size) for size in sizes]
        return [F.conv2d(F.batch_norm(x, None, None, training=True).to(dtype), w, padding=1) for x in inputs]

    # Tensor cores want channels last, so cuDNN copies these through a workspace.
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    w = torch.randn(16, 64, 3, 3, device=device, dtype=dtype)
    wanted = list(map(norms, range(4)))
    with unsearched_kernels_of_ours(monkeypatch), ThreadPoolExecutor(4) as threads:
        assert_alike(list(threads.map(norms, range(4))), wanted)
    assert any(entry.running.workspace for entry in process().problems.all())
