"""`make demo`: several processes tune one model together, and a second set of them finds it all done."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from autotuned.cache import admin
from autotuned.cli.output import duration, ratio
from autotuned.devices.registry import get_device
from autotuned.operators.registry import caption
from tools.scratch_store import scratch_store

Report = dict[str, Any]  # what `autotuned tune --json` prints, and the seconds that it took

console = Console(markup=False, highlight=False)


def tune(*arguments: str) -> Report:
    began = time.monotonic()
    command = [sys.executable, "-m", "autotuned", "tune", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"`autotuned tune {' '.join(arguments)}` failed:\n{done.stderr}")
    return {**json.loads(done.stdout), "seconds": time.monotonic() - began}


def tune_together(arguments: list[str], processes: int, problems: int) -> list[Report]:
    columns = "  records in the store", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)
    with ThreadPoolExecutor(processes) as pool, bar:
        task = bar.add_task("", total=problems)
        running = [pool.submit(tune, *arguments) for _ in range(processes)]
        while wait(running, timeout=0.5).not_done:
            bar.update(task, completed=admin.status()["records"] or 0, refresh=True)
    reports = [future.result() for future in running]
    for number, report in enumerate(reports, 1):
        searched = report["searches"]
        share = ("█" * round(24 * searched / problems)).ljust(24, "·")
        counts = f"searched {searched:3}, was given {problems - searched:3}"
        console.print(f"  process {number}  {share}  {counts}  {report['seconds']:5.1f} s")
    return reports


def show_gains(problems: list[dict[str, Any]]) -> None:
    timed = [problem for problem in problems if problem["heuristic_us"]]
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("heuristic", "winner", "gain"))
    table = Table("  layer", "problem", *numbers, box=None, pad_edge=False)
    for problem in sorted(timed, key=lambda p: p["count"] * (p["time_us"] - p["heuristic_us"]))[:5]:
        before, after = problem["heuristic_us"], problem["time_us"]
        what = caption(problem["group"], problem["problem"]).partition(" x=")[0]
        table.add_row(f"  {problem['name']}", what, duration(before), duration(after), ratio(before, after))
    before, after = (sum(p["count"] * p[field] for p in timed) for field in ("heuristic_us", "time_us"))
    table.add_row("  all layers", "one step", duration(before), duration(after), ratio(before, after), style="bold")
    console.print(table)


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


@click.command(help=__doc__)
@click.argument("workload", default="resnet50")
@click.option("--processes", type=click.IntRange(min=1), default=3, show_default=True)
def main(workload: str, processes: int) -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # the processes share the cores, so none may spin on them
    # They also disturb each other's times, so by default each round would search much of the last one's work again.
    os.environ["AUTOTUNED_THRESHOLD"] = "0"
    with scratch_store():
        device = get_device()
        arguments = [workload, "--device", device.name]
        problems = len(tune(*arguments, "--dry-run")["problems"])
        console.print(f"A training step of {workload} poses {problems} different convolutions and batch norms.")
        console.print(f"Each can run in several ways on this {device.model}.", soft_wrap=True)
        console.print(f"Which is fastest? {device.library} has a guess. We measure.")

        heading(f"Cold: {processes} processes start on an empty store")
        cold = tune_together(arguments, processes, problems)
        searches = sum(report["searches"] for report in cold)
        console.print(f"  {searches} searches in all. Each on its own, they would have made {processes * problems}.")

        heading("Where the search gained most, with each winner checked against float64")
        show_gains(cold[0]["problems"])

        heading(f"Warm: {processes} new processes, as in tomorrow's job")
        warm = tune_together(arguments, processes, problems)
        console.print(f"  {sum(report['searches'] for report in warm)} searches in all.")
        if disturbed := sum(problem["disturbed"] for problem in warm[0]["problems"]):
            console.print(f"  {disturbed} were timed on a busy machine. Outside this demo, those are timed again.")

    if len({tuple(problem["winner"] for problem in report["problems"]) for report in cold + warm}) > 1:
        raise click.ClickException("the processes ended with different winners")
    heading(f"All {2 * processes} processes hold the same {problems} winners.")
    console.print("That store was a scratch one and is gone. To fill your own:")
    console.print(f"  autotuned tune {workload}\n  autotuned ls\n  FLAGS_use_autotune=1 python train.py")


if __name__ == "__main__":
    main()
