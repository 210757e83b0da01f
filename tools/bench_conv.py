"""Convolutions on the GPU, beside PyTorch with cudnn.benchmark off and on, each in a process of its own.

    python -m tools.bench_conv tools/mixed.csv

One process tunes. Ours is measured by another, which starts on that store with the driver's code cache off, and also
reports what loading a plan costs.
"""

import dataclasses
import functools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
import torch.nn.functional as F

import autotuned as at
from autotuned.cli.ahead import tune_all
from autotuned.core.plan import Artifacts, Task
from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR
from autotuned.runtime.process import process
from autotuned.runtime.subject import ProblemSubject
from autotuned.workloads.read import read_workloads
from autotuned.workloads.workload import Options
from tools import timing
from tools.scratch_store import scratch_store

Row = dict[str, Any]
MODES = ("heuristic", "benchmark", "cold", "warm")
_CONVOLUTIONS: dict[int, Callable[..., torch.Tensor]] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


def rival_calls(problem: at.ConvProblem, fused: bool, device: str = "cuda") -> tuple[timing.Run, timing.Run]:
    """PyTorch's call and ours, on the same random tensors."""
    conv, dtype = problem.computation, getattr(torch, problem.dtype)
    torch.manual_seed(0)
    x, w, dy, bias = (
        torch.empty_strided(shape, conv.strides(shape), dtype=dtype, device=device).normal_()
        for shape in (conv.x, conv.w, conv.y, conv.y[1:2])
    )
    options: Row = {"stride": conv.stride, "padding": conv.padding, "dilation": conv.dilation, "groups": conv.groups}
    forward = _CONVOLUTIONS[conv.rank]
    if fused:
        ours = functools.partial(at.conv, x, w, bias, activation="relu", **options)
        return lambda: forward(x, w, bias, **options).relu_(), ours
    if conv.direction == "forward":
        return functools.partial(forward, x, w, **options), functools.partial(at.conv, x, w, **options)
    mask = [conv.direction == "backward_data", conv.direction == "backward_weight", False]
    arguments = dy, x, w, None, conv.stride, conv.padding, conv.dilation, False, [0] * conv.rank, conv.groups, mask
    gradient, other, shape = (at.conv_backward_data, w, conv.x) if mask[0] else (at.conv_backward_weight, x, conv.w)
    ours = functools.partial(gradient, dy, other, shape, **options)
    return lambda: torch.ops.aten.convolution_backward(*arguments)[mask.index(True)], ours


def _floor_us(problem: at.ConvProblem) -> float:
    """The longer of moving every tensor once at a plain copy's rate, and the arithmetic at a large matmul's."""
    conv = problem.computation
    # A stride longer than the filter leaves some of x unread.
    read = math.prod(
        min(1, out * taps / size) for size, taps, out in zip(conv.x[2:], conv.w[2:], conv.y[2:], strict=True)
    )
    nbytes = sum(operand.nbytes * (read if operand.name == "x" else 1) for operand in conv.operands if operand)
    return max(nbytes / timing.copy_bytes_per_us(), conv.flops / timing.flops_per_us(problem.dtype))


def _load(problem: at.ConvProblem) -> Row:
    """From nothing to a plan: the look-up, and the building or loading."""
    began = time.perf_counter()
    entry = process().problems.state(ProblemSubject(OPERATOR, problem, get_device("cuda:0")))
    process().attend(entry)
    running = entry.choose()
    load_ms = (time.perf_counter() - began) * 1e3
    stored = entry.stored.record.artifacts if entry.stored.record else {}
    return {"load_ms": load_ms, "winner": running.name, "tuned": running.tuned, "stored": stored}


def _is_compiled(problem: at.ConvProblem, winner: str, stored: Artifacts) -> bool:
    device, (name, _, detail) = get_device("cuda:0"), winner.partition("/")
    (family,) = (family for family in OPERATOR.families(device) if family.name == name)
    return bool(family.build(Task(problem.computation, device), detail, stored).artifacts())


def _measure(run: timing.Run) -> Row:
    result: Any = run()
    sample = result.flatten()[:: result.numel() // 500 + 1].tolist()
    return {"sample": sample, "us": timing.warm_device_us(run), "host_us": timing.host_us(run)}


def _measure_ours(cases: dict[str, at.ConvProblem], fused: bool) -> dict[str, Row]:
    # A process's first call pays once for the daemon and cuDNN's start, which is no part of any plan.
    tiny = torch.ones(1, 8, 8, 8, device="cuda")
    at.conv(tiny, tiny)
    at.set_flags({"FLAGS_use_autotune": True})
    rows = {name: _load(problem) for name, problem in cases.items()}  # one after another, as in a job's first step
    for problem, row in zip(cases.values(), rows.values(), strict=True):
        row |= _measure(rival_calls(problem, fused)[1])
        row["compiled"] = _is_compiled(problem, row["winner"], row.pop("stored"))
        row |= {"floor_us": _floor_us(problem), "searches": at.autotune_status()["searches"]}
    return rows


def _work(mode: str, cases: dict[str, at.ConvProblem], fused: bool, path: Path) -> None:
    torch.backends.cudnn.benchmark = mode == "benchmark"
    torch.zeros(1, device="cuda")
    sys.stdin.readline()  # started early, so that the imports overlap; measurements never do
    began = time.perf_counter()
    if mode == "cold":
        list(tune_all(cases.values(), get_device("cuda:0")))
    elif mode == "warm":
        path.write_text(json.dumps(_measure_ours(cases, fused)))
    else:
        path.write_text(json.dumps({name: _measure(rival_calls(case, fused)[0]) for name, case in cases.items()}))
    click.echo(f"{mode}: {time.perf_counter() - began:.1f} s", err=True)


def _report(results: dict[str, dict[str, Row]]) -> None:
    click.echo(f"{'case':34}{'off':>8}{'on':>8}{'ours':>8}{'floor':>7}{'gain':>6}{'host':>9}{'load':>6}  winner")
    gains, hosts = {}, []
    for name, ours in results["warm"].items():
        off, on = results["heuristic"][name], results["benchmark"][name]
        gains[name] = min(off["us"], on["us"]) / ours["us"]
        hosts.append((ours["host_us"], min(off["host_us"], on["host_us"])))
        wrong = math.dist(ours["sample"], off["sample"]) > 0.02 * math.hypot(*off["sample"])
        click.echo(
            f"{name:34}{off['us']:8.1f}{on['us']:8.1f}{ours['us']:8.1f}{ours['floor_us']:7.1f}{gains[name]:6.2f}"
            f"{hosts[-1][0]:5.0f}/{hosts[-1][1]:<3.0f}{ours['load_ms']:6.1f}  {'DIFFERS ' * wrong}{ours['winner']}"
        )
    worst, warm = min(gains, key=lambda name: gains[name]), list(results["warm"].values())
    click.echo(f"{torch.cuda.get_device_name()}; device us, host us (ours/PyTorch), load ms")
    click.echo(f"geometric mean {statistics.geometric_mean(gains.values()):.3f}x; worst {worst} {gains[worst]:.3f}x")
    over_floor = statistics.geometric_mean(row["us"] / row["floor_us"] for row in warm)
    click.echo(f"geometric mean {over_floor:.2f}x the memory or arithmetic floor")
    medians = [statistics.median(column) for column in zip(*hosts, strict=True)]
    over = sum(ours > theirs for ours, theirs in hosts)
    click.echo(f"host time: median {medians[0]:.1f} against {medians[1]:.1f} us; higher in {over} of {len(hosts)}")
    for kind, compiled in (("precompiled", False), ("compiled", True)):
        if loads := [row["load_ms"] for row in warm if row["compiled"] == compiled]:
            click.echo(f"{len(loads)} {kind} plans: median {statistics.median(loads):.2f} ms, most {max(loads):.2f} ms")
    click.echo(f"warm process: {warm[-1]['searches']} searches, {sum(not row['tuned'] for row in warm)} untuned")


@click.command(help=__doc__)
@click.argument("workload")
@click.option("--only", multiple=True, help="Cases whose name contains this.")
@click.option("--dtype", help="In place of the workload's.")
@click.option("--layout", help="In place of the workload's.")
@click.option("--batch", type=int, help="In place of the workload's.")
@click.option("--fused", is_flag=True, help="Forward with bias and ReLU, against PyTorch's sequence.")
@click.option("--mode", "modes", multiple=True, type=click.Choice(MODES), help="The others come from --results.")
@click.option("--results", type=click.Path(path_type=Path), help="A directory that keeps the figures and the store.")
@click.option("--worker", hidden=True)
def main(
    workload: str,
    only: tuple[str, ...],
    fused: bool,
    modes: tuple[str, ...],
    results: Path | None,
    worker: str,
    **changes: Any,
) -> None:
    items = read_workloads([workload], Options(directions=frozenset(["forward"] * fused), **changes)).items
    cases = {
        f"{item.name or index // 3}/{item.problem.direction}": item.problem
        for index, item in enumerate(items)
        if isinstance(item.problem, at.ConvProblem) and (not only or any(part in item.name for part in only))
    }
    if fused:
        cases = {name: dataclasses.replace(problem, bias=True, activation="relu") for name, problem in cases.items()}
    if worker and results:
        _work(worker, cases, fused, results / f"{worker}.json")
        return
    with scratch_store(results) as folder:
        command = [sys.executable, "-m", "tools.bench_conv", *sys.argv[1:], "--results", str(folder), "--worker"]
        workers = []
        for mode in modes or MODES:
            environment = os.environ | {"FLAGS_use_autotune": "0", "CUDA_CACHE_DISABLE": str(int(mode == "warm"))}
            workers.append(subprocess.Popen([*command, mode], stdin=subprocess.PIPE, env=environment))
        for started in workers:
            started.communicate(b"\n")
        _report({mode: json.loads(path.read_text()) for mode in MODES if (path := folder / f"{mode}.json").exists()})


if __name__ == "__main__":
    main()
