"""Training steps of torchvision's models: stock with cudnn.benchmark off and on, and with FLAGS_use_autotune=1.

    python -m tools.bench_training --results DIR

Each mode has a process of its own, and they take turns on the card. DIR keeps the figures and the store.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import click

from tools.scratch_store import scratch_store

MODELS = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny")
MODES = ("off", "on", "ours")
PARTS = ("start", "steps", "small", "dtypes", "compile")
_ROUNDS, _STEPS_A_ROUND = 5, 2


class Case(NamedTuple):
    model: str
    layout: str
    dtype: str = "bfloat16"
    batch: int = 256
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.model} {self.layout} {self.dtype} {self.batch}" + " compiled" * self.compiled


def _in_job(function: str, *arguments: Any) -> Any:
    return getattr(import_module("tools.training_job"), function)(*arguments)


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.update(variables)


class Job(ProcessPoolExecutor):
    def __init__(self, mode: str, fresh_node: bool = False) -> None:
        """A fresh node has nothing in the driver's cache of compiled code."""
        variables = {"FLAGS_use_autotune": str(mode == "ours"), "CUDA_CACHE_DISABLE": str(int(fresh_node))}
        variables |= {"AUTOTUNED_BUDGET_S": "inf", "AUTOTUNED_LOG": "error"}
        variables["AUTOTUNED_TUNING_RANGE"] = "0,1000000"  # one process meets model after model
        super().__init__(1, multiprocessing.get_context("spawn"), _set_environment, (variables,))
        self.started = self.begin("start", mode == "on")

    def begin(self, function: str, *arguments: Any) -> Future[Any]:
        return self.submit(_in_job, function, *arguments)

    def __call__(self, function: str, *arguments: Any) -> Any:
        return self.begin(function, *arguments).result()


@contextlib.contextmanager
def _jobs(modes: Sequence[str], fresh_node: bool = False) -> Iterator[list[Job]]:
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(Job(mode, fresh_node)) for mode in modes]
        for job in jobs:
            job.started.result()
        yield jobs


def _first_steps(case: Case) -> dict[str, float]:
    """On a fresh node: tuning from an empty store, then stock's search against the warm store."""
    row = {}
    with _jobs(["ours", "on", "ours"], fresh_node=True) as jobs:
        for name, job in zip(("cold_s", "on_s", "warm_s"), jobs, strict=True):
            row[name] = job("first_step_s", *case)
            if name != "on_s":
                row[f"{name[:4]}_searches"] = job("searches")
            job("finish")
    return row


def _fill_the_drivers_cache(cases: Sequence[Case]) -> None:
    """cuDNN compiles its depthwise engines one at a time. Done side by side and unmeasured, that takes minutes less."""
    compiling = [case for case in cases if case.layout == "NHWC" and case.model != "resnet50"]
    with _jobs(["on"] * len(compiling)) as jobs:
        for begun in [job.begin("first_step_s", *case) for job, case in zip(jobs, compiling, strict=True)]:
            begun.exception()  # one that ran out of memory only leaves more to compile later


def _steps(case: Case, jobs: dict[str, Job]) -> dict[str, float]:
    row = {}
    for mode, job in jobs.items():
        row[f"{mode}_first_s"], row[f"{mode}_gib"] = job("first_step_s", *case), job("warm_up")
    jobs["ours"]("searches")
    # Where the host is the limit, steps are short and noisy.
    steps = _STEPS_A_ROUND * (1 if case.batch > 32 else 3)
    rounds = [{mode: job("step_ms", steps) for mode, job in jobs.items()} for _ in range(_ROUNDS)]
    for mode, job in jobs.items():
        row[f"{mode}_ms"] = statistics.median(times[mode] for times in rounds)
        job("finish")
    better = min(("off", "on"), key=lambda mode: row[f"{mode}_ms"])
    return row | {"gain": row[f"{better}_ms"] / row["ours_ms"], "memory": row["ours_gib"] / row[f"{better}_gib"]}


def _cases(parts: Sequence[str], models: Sequence[str], layouts: Sequence[str]) -> list[Case]:
    pairs = list(itertools.product(models, layouts))
    resnet = "resnet50" in models and "NHWC" in layouts
    by_part = {
        "steps": [Case(*pair) for pair in pairs],
        "small": [Case(*pair, batch=8) for pair in pairs],
        "dtypes": [Case("resnet50", "NHWC", dtype) for dtype in ("float16", "float32") if resnet],
        "compile": [Case("resnet50", "NHWC", compiled=True)] * resnet,
    }
    return [case for part in parts for case in by_part.get(part, [])]


@click.command(help=__doc__)
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS)
@click.option("--model", "models", multiple=True, type=click.Choice(MODELS), default=MODELS)
@click.option("--layout", "layouts", multiple=True, type=click.Choice(["NHWC", "NCHW"]), default=["NHWC", "NCHW"])
@click.option("--results", type=click.Path(path_type=Path))
def main(parts: Sequence[str], models: Sequence[str], layouts: Sequence[str], results: Path | None) -> None:
    with scratch_store(results) as folder:
        path = folder / "training.json"
        figures = json.loads(path.read_text()) if path.exists() else {"start": {}, "steps": {}}

        def report(kind: str, case: Case, row: dict[str, float]) -> None:
            figures[kind][str(case)] = row
            path.write_text(json.dumps(figures, indent=1))
            click.echo(f"{case!s:38}" + " ".join(f"{name}={value:.4g}" for name, value in row.items()))

        for model in MODELS[:2]:
            if "start" in parts and model in models:
                report("start", Case(model, "NHWC"), _first_steps(Case(model, "NHWC")))
        if not (cases := _cases(parts, models, layouts)):
            return
        _fill_the_drivers_cache(cases)
        with _jobs(MODES) as jobs:
            figures["card"] = jobs[0].started.result()
            for case in cases:
                report("steps", case, _steps(case, dict(zip(MODES, jobs, strict=True))))
        click.echo(figures["card"])
        for part in ("steps", "small"):
            if part in parts:
                gains = [figures["steps"][str(case)]["gain"] for case in _cases([part], models, layouts)]
                click.echo(f"{part}: geometric mean {statistics.geometric_mean(gains):.3f}x, least {min(gains):.3f}x")


if __name__ == "__main__":
    main()
