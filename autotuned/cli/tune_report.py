"""What `autotuned tune` shows: what it read, its progress, and each winner against the heuristic."""

import signal
import time
from collections.abc import Callable
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from autotuned.cli import output
from autotuned.cli.crew import Crew, Outcome
from autotuned.cli.output import counted, duration, note, printable, ratio, say
from autotuned.cli.shares import Share
from autotuned.cli.summary import Summary
from autotuned.cli.table import print_table
from autotuned.workloads.workload import Item, Workload

_LOG_INTERVAL_S = 15


def list_problems(shares: list[Share], workload: Workload, devices: list[str], as_json: bool) -> None:
    items = _distinct(shares)
    _note_reading(items, workload)
    if as_json:
        problems = [{"problem": item.problem.stored_fields()} for item in items]
        output.print_json(_heading(devices, workload, 0) | {"problems": problems})
    elif items:
        rows = [(item.name, str(item.problem), f"{item.count:,}") for item in items]
        print_table(("name", "problem", "count"), rows, numeric={"count"})


def run(shares: list[Share], workload: Workload, devices: list[str], as_json: bool, deadline: float) -> None:
    _note_reading(_distinct(shares), workload)
    crew, began, remarks = Crew(shares), time.monotonic(), set[str]()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's way to press Ctrl-C
    interrupted = False
    try:
        _run_with_progress(crew, devices, remarks.add, deadline)
    except KeyboardInterrupt:
        interrupted = True
    outcomes = crew.outcomes()
    left = crew.total - len(outcomes)
    tuned = [(outcome, outcome.summary) for outcome in outcomes if outcome.summary and not outcome.error]
    failed = [outcome for outcome in outcomes if outcome.error]
    searches = len({summary.id for outcome, summary in tuned if outcome.searched})
    if as_json:
        problems = [_entry(outcome, summary) for outcome, summary in tuned]
        failures = [{"problem": o.item.problem.stored_fields(), "device": o.device, "error": o.error} for o in failed]
        ending = {"problems": problems, "failed": failures, "interrupted": interrupted, "left": left}
        output.print_json(_heading(devices, workload, searches) | ending)
    elif tuned:
        _print_winners(tuned, several_devices=len(devices) > 1)
        cached = sum(not outcome.searched for outcome, _ in tuned)
        say(f"{counted(searches, 'search', 'searches')} and {cached:,} cached, in {time.monotonic() - began:.1f} s.")
        _print_gains(tuned)
    for error in dict.fromkeys(outcome.error for outcome in failed):
        if error and error not in remarks:
            note(error)
    if interrupted:
        note(f"Interrupted after {len(tuned):,} of {crew.total:,}. Those are stored; the same command does the rest.")
        raise click.exceptions.Exit(output.INTERRUPTED)
    if left:
        note(f"The time limit left {left:,} of {crew.total:,}. The others are stored; the same command does the rest.")
    if failed:
        output.fail(f"{len(failed):,} of {counted(crew.total, 'problem')} could not be tuned", output.FAILED)


def _distinct(shares: list[Share]) -> list[Item]:
    return list({id(item): item for share in shares for item in share.items}.values())


def _note_reading(items: list[Item], workload: Workload) -> None:
    posed = sum(item.count for item in items)
    merged = f", merged from {posed:,}" if posed > len(items) else ""
    note(f"{counted(len(items), 'problem')}{merged}." if items else "There is nothing to tune.")
    for what, count in workload.skipped.items():
        note(f"Skipped {what}: {count:,}")
    if workload.ignored_columns:
        note(f"Ignored columns: {', '.join(dict.fromkeys(workload.ignored_columns))}")


def _heading(devices: list[str], workload: Workload, searches: int) -> dict[str, Any]:
    return {"device": ",".join(devices), "searches": searches, "skipped": workload.skipped}


def _run_with_progress(crew: Crew, devices: list[str], on_remark: Callable[[str], None], deadline: float) -> None:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    title, logged_at = f"Tuning on {', '.join(devices)}", time.monotonic()
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # Redrawn seldom, since on the CPU the bar competes with the kernels that are being timed.
    bar = Progress(*columns, console=console, refresh_per_second=2, redirect_stderr=False, disable=not crew.total)
    task = bar.add_task(title, total=crew.total)

    def show_progress(done: int) -> None:
        nonlocal logged_at
        bar.update(task, completed=done)
        if not console.is_terminal and time.monotonic() > logged_at + _LOG_INTERVAL_S:
            note(f"{title}: {done}/{crew.total}")
            logged_at = time.monotonic()

    def show_remark(text: str) -> None:
        console.print(printable(text))
        on_remark(text)

    with bar:
        crew.run(show_progress, show_remark, deadline)


def _entry(outcome: Outcome, summary: Summary) -> dict[str, Any]:
    item = outcome.item
    posed = {"problem": item.problem.stored_fields(), "name": item.name, "count": item.count}
    return vars(summary) | posed | {"device": outcome.device, "source": outcome.source}


def _print_winners(tuned: list[tuple[Outcome, Summary]], several_devices: bool) -> None:
    header = ("id", "name", "problem", "device", "time", "heuristic", "gain", "vs PyTorch", "source", "winner")
    rows = [
        (
            *(summary.id, outcome.item.name, summary.caption, outcome.device * several_devices),
            *(duration(summary.time_us), duration(summary.heuristic_us), ratio(summary.heuristic_us, summary.time_us)),
            *(ratio(summary.framework_us, summary.time_us), outcome.source, summary.winner or ""),
        )
        for outcome, summary in tuned
    ]
    print_table(header, rows, numeric=header[4:8], fold="device")
    say()


def _print_gains(tuned: list[tuple[Outcome, Summary]]) -> None:
    for rival, field in (("the heuristic's choices", "heuristic_us"), ("PyTorch's kernels", "framework_us")):
        timed = [(outcome.item.count, summary) for outcome, summary in tuned if getattr(summary, field)]
        ours = sum(count * (summary.time_us or 0) for count, summary in timed)
        if theirs := sum(count * getattr(summary, field) for count, summary in timed):
            calls = counted(sum(count for count, _ in timed), "call")
            times = f"the winners take {duration(ours)} and {rival} {duration(theirs)}"
            say(f"Over {calls}, {times}: {ratio(theirs, ours)}.")
