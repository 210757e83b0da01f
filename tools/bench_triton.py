"""Time to the end of the first step for ranks that share a GPU and run a library of autotuned Triton kernels.

    pip install fla-core==0.6.2
    python -m tools.bench_triton

The ranks run stock, then on an empty store (cold), then on the store that this filled (warm). Each run has a new cache
of compiled kernels, which its ranks share as those of a node do. With TRITON_INTERPRET=1 it runs on the CPU, where
the times mean nothing.
"""

import argparse
import gc
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from threading import Barrier
from typing import Any, NamedTuple

import numpy as np

from tools.scratch_store import scratch_store

_LATER_STEPS = 5


class Rank(NamedTuple):
    first_step_s: float
    later_step_s: float
    trials: int
    compiled: int  # by this rank, and not found in Triton's cache
    variants: set[str]  # the hashes of all the autotuned kernels' configs that it compiled or found there
    winners: dict[str, str]
    results: list[Any]


def _make_step(device: str, tokens: int, width: int) -> Any:
    """Forward and backward through a block of HGRN, a linear recurrent language model."""
    import torch

    rms_norm = import_module("fla.modules").RMSNorm(width, device=device)
    recurrence = import_module("fla.ops.hgrn").fused_recurrent_hgrn
    torch.manual_seed(0)
    project = torch.nn.Linear(width, 3 * width, device=device)
    inputs = torch.randn(2, tokens, width, device=device, requires_grad=True)
    leaves = [inputs, *rms_norm.parameters(), *project.parameters()]
    project(inputs).sum().backward()  # PyTorch loads cuBLAS now, which is no part of what is compared

    def step() -> list[Any]:
        values, forget, gate = (part.contiguous() for part in project(rms_norm(inputs)).chunk(3, -1))
        outputs = gate.sigmoid() * recurrence(values, torch.nn.functional.logsigmoid(forget))[0]
        return [outputs, *torch.autograd.grad(outputs.square().sum(), leaves)]

    return step


def _run_rank(options: argparse.Namespace, barrier: Barrier) -> Rank:
    import torch
    import triton

    autotuner, trials, compilations = triton.runtime.Autotuner, [], []
    bench = autotuner._bench

    def counting_bench(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        trials.append(tuner)
        if options.device == "cpu":
            tuner.do_bench = _host_bench
        return bench(tuner, *args, **kwargs)

    def timed(count: int) -> tuple[float, list[Any]]:
        barrier.wait(options.timeout)
        began = time.perf_counter()
        for _ in range(count):
            results = step()
        torch.get_device_module(options.device).synchronize()
        return (time.perf_counter() - began) / count, results

    autotuner._bench = counting_bench
    triton.knobs.compilation.listener = lambda **facts: compilations.append(facts)
    try:
        step = _make_step(options.device, options.tokens, options.width)
        (first_s, results), (later_s, _) = timed(1), timed(_LATER_STEPS)
    except BaseException:
        barrier.abort()
        raise
    tuners = [one for one in gc.get_objects() if issubclass(type(one), autotuner) and one.cache]
    winners = {f"{one.base_fn.__name__}{key}": str(config) for one in tuners for key, config in one.cache.items()}
    names = {one.base_fn.__name__ for one in tuners}
    variants = {facts["metadata"]["hash"] for facts in compilations if facts["src"].name in names}
    compiled = sum(not facts["cache_hit"] for facts in compilations)
    return Rank(first_s, later_s, len(trials), compiled, variants, winners, [one.numpy(force=True) for one in results])


def _host_bench(launch: Any, quantiles: Any) -> float:
    began = time.perf_counter()
    launch()
    return 1e3 * (time.perf_counter() - began)


def _run(options: argparse.Namespace, switch: bool, compile_cache: Path) -> list[Rank]:
    # The model calls none of the drop-in's operators, so building their hook would only take the ranks' cores.
    os.environ.update(FLAGS_use_autotune=str(int(switch)), AUTOTUNED_HOOK="0", TRITON_CACHE_DIR=str(compile_cache))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(options.ranks, context) as pool:
        barrier = manager.Barrier(options.ranks)
        ranks = [pool.submit(_run_rank, options, barrier) for _ in range(options.ranks)]
        if errors := [error for rank in ranks if (error := rank.exception())]:
            raise BaseExceptionGroup("ranks have failed", errors)
        return [rank.result() for rank in ranks]


def _summary(ranks: list[Rank], stock: Rank) -> dict[str, Any]:
    """Configs sum in different orders, so stock's own ranks may differ from its first, which all are compared with."""
    pairs = [pair for rank in ranks for pair in zip(rank.results, stock.results, strict=True)]
    difference = float(np.max([np.abs(got - wanted).max() / np.abs(wanted).max() for got, wanted in pairs]))
    return {
        "first_step_s": round(max(rank.first_step_s for rank in ranks), 2),
        "later_step_ms": round(1e3 * max(rank.later_step_s for rank in ranks), 2),
        "trials": sum(rank.trials for rank in ranks),
        "compilations": sum(rank.compiled for rank in ranks),
        "tuning_keys": len(ranks[0].winners),
        "configs_compiled": len(set().union(*(rank.variants for rank in ranks))),
        "keys_that_ranks_disagree_on": sum(len({rank.winners[key] for rank in ranks}) > 1 for key in stock.winners),
        "difference_from_stock": difference,
        "same_results": difference < 1e-4,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--timeout", type=float, default=300, help="seconds for which a rank waits for the others")
    options, runs = parser.parse_args(), {}
    with scratch_store() as directory:
        for name in ("stock", "cold", "warm"):
            began = time.perf_counter()
            runs[name] = _run(options, name != "stock", directory / name)
            whole = {"whole_run_s": round(time.perf_counter() - began, 1)}
            print(json.dumps({"run": name} | _summary(runs[name], runs["stock"][0]) | whole), flush=True)


if __name__ == "__main__":
    main()
