"""What the drop-in costs where it can gain nothing, on one CPU thread: stock and the drop-in in a process each.

    python -m tools.bench_host [CASE]...

Times are processor times. The two processes run at once on one core, so that both meet the same changes in the
machine's speed. Each case starts on an empty store.
"""

import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor

import click
import psutil
import torch
import torch.nn.functional as F
from torch import nn

from tools.scratch_store import scratch_store

Figures = dict[str, float]


def _seconds(work: Callable[[int], object], arguments: Iterable[int]) -> list[float]:
    seconds = []
    for argument in arguments:
        began = time.process_time()
        work(argument)
        seconds.append(time.process_time() - began)
    return seconds


def _least_us(call: Callable[[], object], calls: int = 500) -> float:
    return 1e6 * min(_seconds(lambda _: [call() for _ in range(calls)], range(200))) / calls


def left_to_pytorch() -> Figures:
    """A call that we decline, and one whose problem is not worth a search."""
    x, mean, var = torch.ones(1, 2, 8), torch.zeros(2), torch.ones(2)
    strided, dense = x[..., ::2], x[..., :4].contiguous()
    return {
        f"{name} us": _least_us(lambda x=x: torch.batch_norm(x, None, None, mean, var, False, 0.1, 1e-5, False))  # type: ignore[misc]
        for name, x in (("declined", strided), ("untuned", dense))
    }


def seen_once() -> Figures:
    """100,000 shapes."""
    flat, mean, var = torch.ones(2 * 400 * 250), torch.zeros(2), torch.ones(2)

    def call(number: int) -> None:
        rows, columns = 1 + number % 400, 1 + number // 400
        F.batch_norm(flat[: 2 * rows * columns].view(1, 2, rows, columns), mean, var)

    def small(number: int) -> None:
        """Its strides make it a new signature, while the kernel's work stays the same."""
        F.batch_norm(flat.as_strided((1, 2, 4), (8 + number, 4, 1)), mean, var)

    small(0)
    figures = {"a new signature us": 1e6 * statistics.mean(_seconds(small, range(1, 100_001)))}
    for share in (1, 2):
        _seconds(call, range(50_000 * (share - 1), 50_000 * share))
        figures[f"MB after {50_000 * share:,}"] = psutil.Process().memory_info().rss / 1e6
    return figures


def _blocks(convolution: Callable[..., nn.Module], norm: Callable[[int], nn.Module], *widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channels, filters in itertools.pairwise(widths):
        layers.extend([convolution(channels, filters, 3, 2, 1), norm(filters), nn.ReLU()])
    return layers


def varying_training() -> Figures:
    """900 steps of a speech model, each with a length of its own."""
    model = _blocks(nn.Conv1d, nn.BatchNorm1d, 1, *[32] * 6)
    optimizer = torch.optim.SGD(model.parameters())

    def step(length: int) -> None:
        optimizer.zero_grad()
        model(torch.randn(2, 1, length)).square().mean().backward()
        optimizer.step()

    return {"s": sum(_seconds(step, random.Random(0).choices(range(2000, 12000), k=900)))}


def varying_server() -> Figures:
    """600 requests, each with an image of its own size."""
    model, side = _blocks(nn.Conv2d, nn.BatchNorm2d, 3, 64, 128, 256, 512).eval(), random.Random(0).randrange
    with torch.inference_mode():
        seconds = _seconds(lambda _: model(torch.ones(1, 3, side(128, 256), side(128, 256))), range(600))
    return {"s": sum(seconds), "99th percentile ms": 1e3 * statistics.quantiles(seconds, n=100)[-1]}


CASES = {case.__name__: case for case in (left_to_pytorch, seen_once, varying_training, varying_server)}


def _run(name: str, with_dropin: bool) -> Figures:
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if with_dropin:
        import autotuned.torch

        autotuned.torch.enable()
    return CASES[name]()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--rounds", default=3, help="Pairs of processes. Each row is the pair with the median ratio.")
def main(names: Sequence[str], rounds: int) -> None:
    subprocess.run([sys.executable, "-m", "autotuned", "doctor", "--build"], capture_output=True)
    context = multiprocessing.get_context("spawn")
    click.echo(f"{'':45}{'stock':>9}{'drop-in':>9}{'ratio':>7}")
    for name in names or CASES:
        pairs = []
        for _ in range(rounds):
            with scratch_store(), ProcessPoolExecutor(2, context, max_tasks_per_child=1) as processes:
                pairs.append(list(processes.map(_run, [name, name], [False, True])))
        for figure in pairs[0][0]:
            # The machine's speed differs between pairs, so only two figures of one pair can be compared.
            rows = [(ours[figure] / stock[figure], stock[figure], ours[figure]) for stock, ours in pairs]
            ratio, without, with_us = sorted(rows)[rounds // 2]
            click.echo(f"{name + ': ' + figure:45}{without:9.2f}{with_us:9.2f}{ratio:7.2f}")


if __name__ == "__main__":
    main()
