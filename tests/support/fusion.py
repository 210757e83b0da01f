"""The real hook, fusing any chain from the start. Without a GPU, our kernels are emulated on the CPU."""

import contextlib
import ctypes
import types
from collections import Counter

import torch

from autotuned.dropin import install
from autotuned.dropin.platform import GPU
from autotuned.dropin.translation import links_of
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import process
from tests.support.dropin import unsearched_kernels_of_ours
from tests.support.light import light_operators

GROUPS = ("aten::chain", "aten::conv_chain")


@contextlib.contextmanager
def fusing(monkeypatch, large_bytes=0, other_groups=(), backlog_ns=0):
    """PyTorch's kernels run all else, so any difference from stock is fusion's."""
    links = links_of([kernel.aten for kernel in install.kernels_of(OPERATORS.values(), [GPU])])
    with monkeypatch.context() as patch, light_operators(monkeypatch, *GROUPS, *other_groups, least_bytes=large_bytes):
        patch.setattr("autotuned.dropin.hook.bridge.links_of", lambda _: links)
        patch.setattr("autotuned.dropin.hook.bridge._LEAST_BACKLOG_NS", backlog_ns)
        patch.setattr("autotuned.operators.conv_chain.aten._NO_GAIN", ())  # the first candidate may make two passes
        with unsearched_kernels_of_ours(monkeypatch):
            yield


def fused_calls():
    """By chain, as text, which several problems can share."""
    calls = Counter()
    for state in process().problems.all():
        if state.running and state.running.run and state.subject.key.group in GROUPS:
            calls[str(state.subject)] += state.calls
    return calls


def fused_count():
    return sum(fused_calls().values())


def through_pointer(tensor):
    """The tensor's memory, as a library that was given its bare address has it."""
    address, nbytes = tensor.data_ptr(), tensor.nbytes
    if tensor.is_cuda:
        interface = {"data": (address, False), "shape": (nbytes,), "typestr": "|u1", "version": 2}
        memory = torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=tensor.device)
    else:
        memory = torch.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype=torch.uint8)
    return memory.view(tensor.dtype)


def distance(got, wanted):
    return float((got.double() - wanted.double()).norm() / (wanted.double().norm() + 0.5))  # some gradients cancel to 0
