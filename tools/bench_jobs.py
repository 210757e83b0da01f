"""Whole training jobs: stock PyTorch beside the drop-in, each mode in a process of its own.

    python -m tools.bench_jobs [JOB]... [--mode warm] [--mode compile] [--inference] [--results DIR]

Each process first trains alone, from its first step. Then they take turns on the card, on the same data.
Every job starts on an empty store. torch.compile works while the other modes train alone, and with --together, for
several jobs side by side. The modes are:

\b
stock      PyTorch's defaults
cold       the drop-in, on the empty store
warm       the drop-in, on the store that `cold` left, and with no code cached by the driver
unfused    the drop-in with AUTOTUNED_FUSE=0, on that store
benchmark  cudnn.benchmark on
compile    torch.compile, on an empty cache
both       torch.compile on another, and the drop-in
"""

import contextlib
import itertools
import json
import multiprocessing
import operator
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import click

from tools.jobs import JOBS, VARYING
from tools.scratch_store import scratch_store
from tools.trainer import COMPILED, OURS, Trainer

Row = dict[str, Any]
_LEAST_TURNS, _MOST_TURNS, _TURN_S = 7, 41, 0.25
_STEADY = 1.02  # between the quartiles of the gains, below which no more turns are needed
_MOST_TUNING_S = 150.0
_SMOOTHED_STEPS = 3
_STEPS_TO_COMPILE = 20  # where sizes vary, since new ones make torch.compile start again
_CHAIN_KERNEL = "pass"  # it runs only while fusion is at work, but a chain that a convolution takes in has none
_FURTHER_MODES = ["warm", "unfused", "benchmark", *COMPILED]

_trainer: Trainer


def _start(environment: dict[str, str], *arguments: Any) -> None:
    global _trainer
    os.environ.update(environment)
    _trainer = Trainer(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_trainer, method)(*arguments)


class _Remote(ProcessPoolExecutor):
    """A Trainer in another process."""

    def __init__(self, environment: dict[str, str], name: str, mode: str, device: str, *options: Any) -> None:
        # The drop-in leaves a forked process's CPU to PyTorch.
        context = multiprocessing.get_context("spawn" if device == "cpu" else "forkserver")
        # Importing these takes longer than most jobs' measurements.
        context.set_forkserver_preload(["tools.trainer", "torch._dynamo", "timm", "transformers.modeling_utils"])
        super().__init__(1, context)
        self.started: Future[None] = self.submit(_start, environment, name, mode, device, *options)

    def __call__(self, method: str, *arguments: Any) -> Any:
        return self.submit(_call, method, *arguments).result()


def _train_alone(name: str, mode: str, trainer: _Remote, varying_steps: int, taken: int = 0) -> list[float]:
    """The seconds of each of its first steps, after those that it has `taken`."""
    trainer.started.result()
    if name in VARYING:
        seconds = trainer("first_steps", varying_steps - taken)
    else:
        seconds = trainer("steps_until_tuned", _MOST_TUNING_S) if mode in OURS else trainer("first_steps", 4)
    trainer("release_memory")
    return list(seconds)


def _measure(trainers: dict[str, _Remote], first_steps: dict[str, list[float]], varying_steps: int) -> dict[str, Row]:
    rows: dict[str, Row] = {mode: {"first_steps_s": first_steps[mode]} for mode in trainers}
    for trainer in trainers.values():
        trainer("first_steps", 2)  # takes its memory back
    steps = max(2, round(_TURN_S / trainers["stock"]("seconds", 1)))
    # Each turn goes on to new data, so that a job whose shapes vary goes on meeting new ones.
    turns: list[dict[str, float]] = []
    while len(turns) < _LEAST_TURNS or (len(turns) < _MOST_TURNS and not _is_steady(_gains(turns, "cold"))):
        start = varying_steps + len(turns) * steps
        # A card's clock depends on what it has just run, so no mode may always follow the same one.
        order = random.Random(start).sample(list(trainers), len(trainers))
        turns.append({mode: trainers[mode]("seconds", steps, start) for mode in order})
    for mode, trainer in trainers.items():
        gains = _gains(turns, mode)
        rows[mode] |= {"ms": 1e3 * statistics.median(turn[mode] for turn in turns) / steps, "gains": gains}
        rows[mode] |= trainer("tuning") if mode in OURS else {}
    for mode, trainer in trainers.items():
        rows[mode] |= trainer("profile", varying_steps)
    return rows


def _gains(turns: Sequence[dict[str, float]], mode: str) -> list[float]:
    return [turn["stock"] / turn[mode] for turn in turns]


def _is_steady(gains: Sequence[float]) -> bool:
    low, _, high = statistics.quantiles(gains)
    return high < _STEADY * low


def _seconds_to_most_of_the_gain(stock: Row, cold: Row) -> float | None:
    """When steps first took 90% of the final gain, by their times in the training from the first step."""
    steps, stock_s = cold["first_steps_s"], min(stock["first_steps_s"])
    final_s = statistics.median(steps[-_SMOOTHED_STEPS:])
    for index, elapsed in enumerate(itertools.accumulate(steps)):
        if min(steps[index : index + _SMOOTHED_STEPS]) <= final_s + 0.1 * (stock_s - final_s):
            return float(elapsed)
    return None


def _report(name: str, rows: dict[str, Row]) -> None:
    for mode, row in rows.items():
        (low, gain, high), first_steps = statistics.quantiles(row["gains"]), row["first_steps_s"]
        line = f"{name:16}{mode:10}{row['ms']:8.2f}{sum(row['kernels'].values()):8.2f}"
        line += f"{row['kernels'].get(_CHAIN_KERNEL, 0):8.2f}{gain:7.3f}"
        line += f" ({low:.2f}-{high:.2f}){row['peak_gib']:6.1f}{first_steps[0]:7.1f}{max(first_steps[1:]):8.1f}"
        if "searches" in row:
            line += f"  {row['searches']} searches in {row['search_seconds']:.1f} s"
        if mode == "both" and "compile" in rows:
            over_compile = statistics.median(map(operator.truediv, row["gains"], rows["compile"]["gains"]))
            line += f"; {over_compile:.3f}x over compile"
        if name in VARYING:
            line += f"; first {len(first_steps)} steps {sum(rows['stock']['first_steps_s']) / sum(first_steps):.3f}x"
        elif mode == "cold" and (seconds := _seconds_to_most_of_the_gain(rows["stock"], row)):
            line += f"; 90% of the gain at {seconds:.0f} s, tuned at {sum(first_steps):.0f} s"
        click.echo(line)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)), metavar="[JOB]...")
@click.option("--mode", "modes", multiple=True, type=click.Choice(_FURTHER_MODES), help="One more.")
@click.option("--results", type=click.Path(path_type=Path), help="A directory that keeps all figures and the stores.")
@click.option("--together", default=1, type=click.IntRange(1), help="How many jobs compile side by side.")
@click.option("--varying-steps", default=300, help="How many first steps a job with varying shapes takes.")
@click.option("--device", default="cuda", type=click.Choice(["cuda", "cpu"]))
@click.option("--shrink", default=1, help="Divide each batch by this.")
@click.option("--inference", is_flag=True, help="Only forward passes, in evaluation mode and without gradients.")
def main(names: Sequence[str], together: int, **options: Any) -> None:
    subprocess.run([sys.executable, "-m", "autotuned", "doctor", "--build"], capture_output=True)
    times = f"{'step ms':>8}{'GPU ms':>8}{'chains':>8}"
    click.echo(f"{'job':16}{'mode':10}{times}{'gain (quartiles)':>19}{'GiB':>6}{'first s':>8} longest")
    names = names or list(JOBS)
    groups = [names[first : first + together] for first in range(0, len(names), together)]
    cards = [_run_together(group, **options) for group in groups]
    click.echo(cards[0])


def _run_together(
    names: Sequence[str],
    modes: Sequence[str],
    results: Path | None,
    varying_steps: int,
    device: str,
    shrink: int,
    inference: bool,
) -> str:
    """Measures these jobs, and returns the card's name."""
    with contextlib.ExitStack() as stack:
        folders = {name: stack.enter_context(scratch_store(results and results / name)) for name in names}

        def remote(name: str, mode: str) -> _Remote:
            caches = stack.enter_context(tempfile.TemporaryDirectory())
            environment = {"AUTOTUNED_DIR": str(folders[name] / "store")}
            environment |= {"TORCHINDUCTOR_CACHE_DIR": caches, "TRITON_CACHE_DIR": f"{caches}/triton"}
            return stack.enter_context(_Remote(environment, name, mode, device, shrink, inference))

        everyone = {(name, mode): remote(name, mode) for name in folders for mode in ("stock", "cold", *modes)}
        compiling, seconds = {}, {}
        for (name, mode), trainer in everyone.items():
            if mode in COMPILED:
                compiling[name, mode] = trainer.submit(
                    _call, "first_steps", _STEPS_TO_COMPILE if name in VARYING else 1
                )
                trainer.submit(_call, "release_memory")
        # The first steps of a job whose sizes vary are compared with stock's, so they wait for a quiet host.
        for (name, mode), trainer in everyone.items():
            if mode not in COMPILED and name not in VARYING:
                seconds[name, mode] = _train_alone(name, mode, trainer, varying_steps)
        wait([steps for (name, _), steps in compiling.items() if name not in VARYING])
        for name in folders:
            trainers = {mode: trainer for (job, mode), trainer in everyone.items() if job == name}
            taken: dict[str, list[float]] = {
                mode: compiling[name, mode].result() if mode in COMPILED else [] for mode in trainers
            }
            first_steps = {
                mode: seconds.get((name, mode))
                or taken[mode] + _train_alone(name, mode, trainer, varying_steps, len(taken[mode]))
                for mode, trainer in trainers.items()
            }
            rows, card = _measure(trainers, first_steps, varying_steps), trainers["stock"]("card")
            (folders[name] / "figures.json").write_text(json.dumps(rows))
            _report(name, rows)
            for trainer in trainers.values():
                trainer.shutdown(wait=False)
    return str(card)


if __name__ == "__main__":
    main()
