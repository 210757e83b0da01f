"""Unchanged programs, each in a process of its own."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

TRAIN = """
import hashlib, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3)).to("{device}")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
forward = {forward}
for _ in range(3):
    forward(torch.randn(4, 3, 10, 10, device="{device}")).square().mean().backward()
    optimizer.step()
print(hashlib.sha256(b"".join(p.numpy(force=True).tobytes() for p in model.parameters())).hexdigest())
"""
SUMMARY = r"autotuned: (\d+) of (\d+) problems tuned \((\w+) searched here.*\)(?:; the last steps took .* ms each)?"
EVERY_PROBLEM = {"FLAGS_use_autotune": "1", "AUTOTUNED_TUNING_RANGE": "0,10"}


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    ended = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def trained(device="cpu", forward="model", **environment):
    return python("-c", TRAIN.format(device=device, forward=forward), **environment)


def test_a_later_run_starts_warm(device):
    cold, warm = (trained(device, **EVERY_PROBLEM).stderr for _ in range(2))
    assert re.fullmatch(SUMMARY + "\n", cold).groups() == ("7", "7", "7")
    assert re.fullmatch(SUMMARY + "\n", warm).groups() == ("7", "7", "none")


@pytest.mark.parametrize(
    ("value", "complaint"), [("", ""), ("off", ""), ("perhaps", "FLAGS_use_autotune is 'perhaps'")]
)
def test_without_the_switch_pytorch_is_untouched(value, complaint, cache_dir):
    program = """
import sys, torch
torch.nn.Conv2d(1, 1, 1)(torch.ones(1, 1, 1))
assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::convolution", "CPU")
assert not {"autotuned.torch", "autotuned.runtime.process", "msgpack"} & set(sys.modules)
"""
    stderr = python("-c", program, FLAGS_use_autotune=value).stderr
    assert complaint in stderr
    assert bool(stderr) == bool(complaint)
    assert not list(cache_dir.iterdir())


@pytest.mark.parametrize("first", ["autotuned.torch", "autotuned.dropin.stock"])
def test_our_modules_may_be_imported_before_pytorch(first):
    program = (
        f"import {first}, torch; print(torch._C._dispatch_has_kernel_for_dispatch_key('aten::convolution', 'CPU'))"
    )
    ended = python("-c", program, FLAGS_use_autotune="1")
    assert (ended.stdout, ended.stderr) == ("True\n", "")


def test_a_missing_library_costs_one_warning():
    ended = trained(FLAGS_use_autotune="1", AUTOTUNED_ONEDNN_LIBRARY="/nowhere/libdnnl.so")
    assert ended.stdout == trained().stdout
    (warning,) = ended.stderr.splitlines()
    assert "AUTOTUNED_ONEDNN_LIBRARY" in warning


def test_compiled_models_run_tuned_convolutions(device):
    backend = "aot_eager" if device == "cpu" else "inductor"  # on the CPU, Inductor would need a C++ compiler
    ended = trained(device, f"torch.compile(model, backend={backend!r})", **EVERY_PROBLEM)
    tuned, met, _ = re.search(SUMMARY, ended.stderr).groups()
    assert int(tuned) == int(met) >= 5


def test_dynamo_does_not_compile_our_frames():
    program = """
import torch
compiled = []
eager_convolution = torch.compiler.disable(lambda x: torch.conv2d(x, x), recursive=False)
torch.compile(lambda x: eager_convolution(x), backend=lambda graph, _: compiled.append(graph))(torch.ones(1, 1, 3, 3))
print(len(compiled), torch._dynamo.utils.counters["frames"]["total"])
"""
    assert python("-c", program, FLAGS_use_autotune="1").stdout == python("-c", program).stdout


def test_forked_dataloader_workers_go_on(device):
    program = f"""
import torch, autotuned as at
class Blurred(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return torch.conv2d(torch.ones(1, 4, 9 + index, 9), torch.ones(4, 4, 3, 3)).mean()
def convolve(): return torch.conv2d(*[torch.ones(8, 8, 30, 30, device="{device}")] * 2).mean().item()
before = convolve()
loader = torch.utils.data.DataLoader(Blurred(), num_workers=2, multiprocessing_context="fork", timeout=60)
print([before, *(mean.item() for mean in loader), convolve(), at.autotune_status()["searches"]])
"""
    ended = python("-c", program, **EVERY_PROBLEM)
    assert json.loads(ended.stdout) == [7200, 36, 36, 36, 36, 7200, 1]
    assert ended.stderr.count("autotuned") == 1


@pytest.mark.parametrize(
    ("before", "threads", "searches"),
    [("", [1], 1), ("", [2], 0), ("", [1, 2], 2), ("convolve(2), at.settle()", [2], 0)],
    ids=["one", "two", "one and then two", "after a search on two"],
)
def test_a_forked_process_keeps_the_threads_that_it_has_without_us(before, threads, searches):
    program = f"""
import multiprocessing, signal, torch, autotuned as at
def convolve(threads):
    torch.set_num_threads(threads)
    torch.conv2d(*[torch.ones(8, 8, 30, 30)] * 2)
def child():
    signal.alarm(60)
    [*map(convolve, {threads})], at.settle()
    print([at.autotune_status()["searches"], torch.get_num_threads()])
{before}
multiprocessing.get_context("fork").Process(target=child).start()
"""
    assert json.loads(python("-c", program, **EVERY_PROBLEM).stdout) == [searches, threads[-1]]


def test_the_ddp_example_shares_its_searches_and_then_has_none():
    command = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    searches = []
    for _ in range(2):
        ended = python(*command, "examples/ddp.py", **EVERY_PROBLEM, CUDA_VISIBLE_DEVICES="")
        ranks = re.findall(SUMMARY, ended.stderr)
        assert [rank[:2] for rank in ranks] == [("14", "14")] * 2
        searches.append(sum(int(rank[2].replace("none", "0")) for rank in ranks))
        assert float(ended.stdout.split()[-1]) < 0.2
    assert searches == [14, 0]


def test_the_variable_may_be_set_for_our_own_operators_after_pytorchs_import():
    program = """
import os, torch
os.environ["FLAGS_use_autotune"] = "1"
import autotuned as at
at.conv(torch.ones(1, 1, 4), torch.ones(1, 1, 3))
print(at.autotune_status()["searches"])
"""
    assert python("-c", program).stdout == "1\n"


def test_a_with_block_ends_the_drop_in_and_a_job_with_nothing_to_tune_is_told():
    program = """
import torch, autotuned as at, autotuned.torch
def state():
    taken = torch._C._dispatch_has_kernel_for_dispatch_key("aten::convolution", "CPU")
    print(taken, at.get_flags("FLAGS_use_autotune")["FLAGS_use_autotune"])
with autotuned.torch.enable():
    with autotuned.torch.enable(search=False):
        state()
    state()
state()
autotuned.torch.enable()
torch.optim.SGD(torch.nn.Linear(2, 2).parameters()).step()
"""
    ended = python("-c", program)
    assert ended.stdout.splitlines() == ["True False", "True True", "False False"]
    assert ended.stderr == "autotuned: nothing was tuned, since the job ran no operator that autotuned takes\n"
