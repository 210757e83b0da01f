"""Autotuned Triton kernels for a job to launch. They know nothing of autotuned."""

import os
import time

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLOCKS = (16, 32, 64)

fastest = int(os.environ.get("FASTEST", 32))  # the block to which this process's trials give the least time
trials = []  # the block of each trial
before_trial = []  # functions to call
_launched = []


def rigged_bench(launch, quantiles):
    for function in before_trial:
        function()
    launch()
    trials.append(_launched[-1])
    median = 1.0 if trials[-1] == fastest else 2.0 + trials[-1] / 16
    return [median, median - 0.25, median + 0.25]


def honest_bench(launch, quantiles):
    """Triton's own needs a GPU."""
    began = time.perf_counter()
    timing = triton.testing.do_bench(launch, quantiles=quantiles) if DEVICE == "cuda" else launch()
    trials.append(_launched[-1])
    return timing or 1e3 * (time.perf_counter() - began)


@triton.jit
def twice(x):
    return 2 * x


@triton.jit
def thrice(x):
    return 3 * x


@triton.autotune([triton.Config({"BLOCK": block}) for block in BLOCKS], ["n"], do_bench=lambda launch, quantiles: 1.0)
@triton.jit
def doubled(x, y, n, BLOCK: tl.constexpr):
    """Plain enough for torch.compile to take it into a graph."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, twice(tl.load(x + at, at < n)), at < n)


def make(callee=twice, blocks=BLOCKS, key=("n",), config_hook=None, **options):
    """A new kernel, which has tuned nothing yet."""
    global scale  # the interpreter knows no closures
    scale = callee
    options = {"do_bench": rigged_bench, "restore_value": ["x"], "reset_to_zero": ["total"]} | options

    @triton.autotune([triton.Config({"BLOCK": block}, pre_hook=config_hook) for block in blocks], key, **options)
    @triton.heuristics({"RAGGED": lambda arguments: arguments["n"] % arguments["BLOCK"] != 0})
    @triton.jit
    def scale_and_sum(x, total, ran, n, MOST: tl.constexpr, BLOCK: tl.constexpr, RAGGED: tl.constexpr):
        tl.static_assert(BLOCK <= MOST)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + at, at < n, 0) if RAGGED else tl.load(x + at)
        tl.store(x + at, scale(values), at < n)
        tl.atomic_add(total, tl.sum(values))
        tl.store(ran, BLOCK)

    return scale_and_sum


def start(kernel, n=100, most=1024, dtype=torch.float32, total=0):
    tensors = torch.ones(n, dtype=dtype), torch.full([1], total, dtype=dtype), torch.zeros(1, dtype=torch.int32)
    tensors = [tensor.to(DEVICE) for tensor in tensors]

    def grid(arguments):
        _launched.append(arguments["BLOCK"])
        return (triton.cdiv(n, arguments["BLOCK"]),)

    kernel[grid](*tensors, n, MOST=most)
    return tensors


def launch(kernel, n=100, factor=2, **options):
    """The block that ran, and the count of trials that it took. The results must show no trace of those."""
    before = len(trials)
    x, total, ran = start(kernel, n, **options)
    assert (x == factor).all() and total.item() == n, (x, total)
    assert kernel.best_config.kwargs["BLOCK"] == ran.item()
    return ran.item(), len(trials) - before
