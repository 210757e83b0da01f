"""The operators that only the native hook takes, on random calls: every candidate, beside PyTorch's kernel."""

import pytest
import torch

from autotuned.core.plan import Task
from autotuned.core.strided import Strided
from autotuned.devices.registry import get_device
from autotuned.dropin.platform import by_position, overload_of
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import process, shut_down
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.vetting import fault_of
from tests.support.dropin import run_by_us, unsearched_kernels_of_ours
from tests.support.light import CALLS, DEVICE, HAS_GPU, light_operators
from tests.support.plans import built_plans

MAKERS = {maker.__name__: (group, maker, backward) for group, (makers, backward) in CALLS.items() for maker in makers}
EXACT = ("elementwise", "cat")
ROUNDS = int(__import__("os").environ.get("ROUNDS", 12))


def memory_of(tensor):
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def fresh(tensor, dtype=None):
    """With the same strides, and the same values in its gaps."""
    memory = memory_of(tensor).to(dtype or tensor.dtype, copy=True)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def outcome(function, tensors, differentiates):
    if not differentiates:
        return (function(*tensors),)
    y = function(*(tensor.requires_grad_() for tensor in tensors))
    dy = torch.empty_like(y).copy_(torch.arange(y.numel(), device=DEVICE).mul(37).remainder(64).view(y.shape) / 32 - 1)
    return y.detach(), *torch.autograd.grad(y, tensors, dy)


def assert_right(got, stock, precise, note):
    """PyTorch's strides, and within rounding of its float32 results. Its own 16-bit gradients are coarser than ours."""
    for ours, theirs, wanted in zip(got, stock, precise, strict=True):
        assert (ours.stride(), ours.dtype) == (theirs.stride(), theirs.dtype), note
        error = 3 * torch.finfo(ours.dtype).eps + 3e-5
        assert (ours.float() - wanted).abs().max() <= error * (wanted.abs().max() + 1), note


def assert_pytorch_is_timed_on_the_same_call(operator, problem):
    operands = [operand for operand in problem.operands if operand]
    tensors = {
        one.name: torch.zeros(one.span, dtype=getattr(torch, one.dtype), device=DEVICE).as_strided(
            one.shape, one.strides
        )
        for one in operands
    }
    name, *arguments = operator.module("aten").stock_call(problem, tensors, (0.1,))
    results = by_position(name, overload_of(name))(*arguments)
    first, ours = (
        results[0] if isinstance(results, tuple) else results,
        next(one for one in operands if one.access != "read"),
    )
    assert (first.shape, first.dtype) == (ours.shape, getattr(torch, ours.dtype)), str(problem)


@pytest.mark.parametrize("name", MAKERS)
def test_random_calls_give_pytorchs_results_and_every_candidate_passes(name, rng, monkeypatch, caplog):
    (group, maker, differentiates), taken = MAKERS[name], 0
    with light_operators(monkeypatch, group):
        for _ in range(ROUNDS):
            function, tensors = maker(rng)
            note = f"{function} of {[(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]}"
            # On a GPU with channels last, PyTorch 2.11 leaves the padding out of an average pool's gradient.
            precise = outcome(function, [fresh(each, torch.float32).contiguous() for each in tensors], differentiates)
            theirs, *copies = ([fresh(tensor) for tensor in tensors] for _ in range(3))
            stock = outcome(function, theirs, differentiates)
            shut_down()
            with unsearched_kernels_of_ours(monkeypatch):
                # The first call goes through Python, and the second stays in the hook.
                outcomes = [outcome(function, each, differentiates) for each in copies]
            for got, given in zip(outcomes, copies, strict=True):
                assert torch.equal(memory_of(given[0]), memory_of(theirs[0])), note  # with its gaps
                if name in EXACT:
                    assert got[0].stride() == stock[0].stride(), note
                    assert all(map(torch.equal, got, stock)), note
                else:
                    assert_right(got, stock, precise, note)
            taken += len(run_by_us()) == 1 + differentiates
            for subject in (state.subject for state in process().problems.all()):
                task = Task(subject.problem, subject.device)
                assert_pytorch_is_timed_on_the_same_call(OPERATORS[group], subject.problem)
                for family in subject._ours if group != "matmul" else ():
                    for detail, plan in built_plans(family, task).items():
                        assert fault_of(subject.problem, subject.device, plan) is None, (detail, str(subject))
    assert taken > ROUNDS // 2
    assert not caplog.text


def _large(group, **fields):
    return OPERATORS[group], OPERATORS[group].problem(dtype="bfloat16", **fields)


_ROWS, _IMAGES = Strided.dense((2**21 + 9, 1032), "bfloat16"), (130, 64, 512, 512)
_ROW = Strided.dense((1032,), "bfloat16")
LARGE = [
    _large("aten::elementwise", operation="mul", shape=_ROWS.shape, strides=_ROWS.strides, inputs=(_ROWS, _ROW)),
    _large("aten::elementwise", operation="copy", shape=_ROWS.shape, strides=(1, _ROWS.shape[0]), inputs=(_ROWS,)),
    _large("aten::cat", inputs=(_ROWS, Strided.dense((8, 1032), "bfloat16")), axis=0, strides=_ROWS.strides),
    *(_large("aten::log_softmax", input=(2**16 + 1, 2**15), direction=way) for way in ("forward", "backward")),
    *(_large("aten::reduction", input=_ROWS, axes=(axis,)) for axis in (0, 1)),
    *(
        _large("aten::group_norm", input=(66, 128, 512, 512), groups=32, direction=way)
        for way in ("forward", "backward")
    ),
    *(
        _large(group, input=shape, layout=layout, direction=way, **fields)
        for group, shape, fields in [
            ("aten::resample", _IMAGES, {"method": "linear", "sizes": (513, 520)}),
            ("aten::max_pool3d", (130, 16, 64, 128, 128), {"window": 2, "stride": 2}),
        ]
        for layout in ("NCHW", "NHWC")
        for way in ("forward", "backward")
    ),
]


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_kernels_past_two_to_the_31_elements():
    device = get_device("cuda:0")
    if device.free_memory() < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    for operator, problem in LARGE:
        _, plan = heuristic_plan(problem, Task(problem, device), operator.families_for(problem, device), ())
        assert fault_of(problem, device, plan) is None, str(problem)


def test_log_softmax_treats_infinities_and_nans_as_pytorch_does(monkeypatch):
    x = torch.randn(5, 8192, device=DEVICE)
    x[0, :8000], x[1], x[2, 5], x[3, 8191], x[4, 1:] = -torch.inf, -torch.inf, torch.inf, torch.nan, -3e38
    with light_operators(monkeypatch, "aten::log_softmax"), unsearched_kernels_of_ours(monkeypatch):
        got = x.log_softmax(1)
    assert run_by_us()
    torch.testing.assert_close(got, x.log_softmax(1), equal_nan=True)
