"""Training steps of torchvision's models: stock with cudnn.benchmark off and on, and with the drop-in.

    python -m tools.bench_training --results DIR [--only "resnet50 NHWC bfloat16 256"]

For each case one process tunes. Then each mode has a process of its own, and they take turns on the card.
DIR keeps the figures, with each operator's time and floor, and the store.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import click

from tools.scratch_store import scratch_store

MODELS = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny")
_MODES = ("cold", "off", "on", "ours")


class Case(NamedTuple):
    model: str
    layout: str
    dtype: str = "bfloat16"
    batch: int = 256
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.model} {self.layout} {self.dtype} {self.batch} {'compiled' if self.compiled else 'eager'}"


_PAIRS = list(itertools.product(MODELS, ("NHWC", "NCHW")))
SUITES = {
    "batch 256": [Case(*pair) for pair in _PAIRS],
    "batch 8": [Case(*pair, batch=8) for pair in _PAIRS],
    "other dtypes": [Case("resnet50", "NHWC", dtype) for dtype in ("float16", "float32")],
    "torch.compile": [Case("resnet50", "NHWC", compiled=True)],
}
# These start with nothing in the driver's cache of compiled code, so their first steps can be compared.
ON_A_FRESH_NODE = (Case("resnet50", "NHWC"), Case("mobilenet_v2", "NHWC"))


def _in_job(function: str, *arguments: Any) -> Any:
    return getattr(import_module("tools.training_job"), function)(*arguments)


class Job(ProcessPoolExecutor):
    def __init__(self, mode: str, case: Case) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tools.training_job"])  # importing it takes longer than most cases
        fresh_node = case in ON_A_FRESH_NODE and mode != "off"
        super().__init__(1, context, _in_job, ("configure", mode in ("cold", "ours"), mode == "on", fresh_node))

    def begin(self, function: str, *arguments: Any) -> Future[Any]:
        return self.submit(_in_job, function, *arguments)

    def __call__(self, function: str, *arguments: Any) -> Any:
        return self.begin(function, *arguments).result()


def _groups(cases: Sequence[Case]) -> list[list[Case]]:
    """Starting is most of the time. Cases that the host limits start together: kernels can't decide their outcome."""
    runs = ((small, list(run)) for small, run in itertools.groupby(cases, SUITES["batch 8"].__contains__))
    return [group for small, run in runs for group in ([run] if small else [[case] for case in run])]


def _first_steps(crew: dict[Case, dict[str, Job]]) -> dict[Case, dict[str, Any]]:
    builds = [job.begin("build", *case) for case, jobs in crew.items() for job in jobs.values()]
    (card,) = {build.result() for build in builds}
    rows: dict[Case, dict[str, Any]] = {case: {"card": card} for case in crew}
    # This mode chooses nothing by timing, and is nearly all compiling.
    unmeasured = [jobs["off"].begin("first_step_s") for jobs in crew.values()]
    if len(crew) > 1:
        wait(unmeasured)
    for case, jobs in crew.items():
        cold = jobs.pop("cold")
        rows[case] |= {"cold_first_s": cold("first_step_s"), **cold("tuning", "cold")}
        cold.shutdown(wait=len(crew) == 1)
    for step in unmeasured:
        step.result()
    for mode in ("on", "ours"):
        for case, step in [(case, jobs[mode].begin("first_step_s")) for case, jobs in crew.items()]:
            rows[case][f"{mode}_first_s"] = step.result()
    return rows


def _steady_steps(case: Case, jobs: dict[str, Job]) -> dict[str, Any]:
    row = {f"{mode}_gib": job("peak_gib") for mode, job in jobs.items()}
    # Where the host is the limit, steps are short and noisy.
    steps, turns = (3, 5) if case.batch > 32 else (5, 11)
    rounds = [{mode: job("step_ms", steps) for mode, job in jobs.items()} for _ in range(turns)]
    row |= {f"{mode}_ms": statistics.median(times[mode] for times in rounds) for mode in jobs}
    better = min(("off", "on"), key=lambda mode: row[f"{mode}_ms"])
    row |= {"gain": row[f"{better}_ms"] / row["ours_ms"], "memory": row["ours_gib"] / row[f"{better}_gib"]}
    return {**row, **jobs["ours"]("tuning", "warm")}


def _profile(case: Case, job: Job) -> dict[str, Any]:
    """Last, since the profiler leaves a process's launches slower."""
    if case.compiled or case in SUITES["batch 8"]:
        return {}
    operators = job("profile", case.dtype)
    return {"floor_ms": sum(floor for _, floor in operators.values()), "operators": operators}


def _report(case: Case, row: dict[str, Any]) -> None:
    figures = (f"{name}={value:.4g}" for name, value in row.items() if isinstance(value, int | float))
    click.echo(f"{case}: {' '.join(figures)}")
    for operator, (took, floor) in itertools.islice(row.get("operators", {}).items(), 5):
        click.echo(f"    {operator}: {took:.1f} ms, floor {floor:.1f}")


def _run(cases: Sequence[Case], path: Path) -> dict[str, dict[str, Any]]:
    figures = json.loads(path.read_text()) if path.exists() else {}
    for group in _groups(cases):
        with contextlib.ExitStack() as stack:
            crew = {case: {mode: stack.enter_context(Job(mode, case)) for mode in _MODES} for case in group}
            for case, row in _first_steps(crew).items():
                figures[str(case)] = row | _steady_steps(case, crew[case])
                try:
                    figures[str(case)] |= _profile(case, crew[case]["ours"])
                finally:
                    path.write_text(json.dumps(figures, indent=1) + "\n")
                _report(case, figures[str(case)])
    return dict(figures)


@click.command(help=__doc__)
@click.option("--only", multiple=True, help="The cases whose label has this text, in the order given.")
@click.option("--results", type=click.Path(path_type=Path))
def main(only: Sequence[str], results: Path | None) -> None:
    os.environ |= {"FLAGS_use_autotune": "0"}  # each job turns it on for itself
    every = [case for suite in SUITES.values() for case in suite]
    cases = list(dict.fromkeys(case for text in only or [""] for case in every if text in str(case)))
    if not cases:
        raise click.UsageError(f"no case has that text; the cases are {', '.join(map(str, every))}")
    with scratch_store(results) as folder:
        figures = _run(cases, folder / "training.json")
    click.echo(figures[str(cases[0])]["card"])
    for name, suite in SUITES.items():
        if gains := [figures[str(case)]["gain"] for case in suite if str(case) in figures]:
            summary = f"geometric mean {statistics.geometric_mean(gains):.3f}x, least {min(gains):.3f}x"
            click.echo(f"{name}, {len(gains)} of {len(suite)} cases: {summary}")


if __name__ == "__main__":
    main()
