"""`autotuned stats`."""

import itertools
import shlex
import time
from typing import Any

import click

from autotuned.base.errors import ArgumentError
from autotuned.cache.statistics import JobStatistics, Usage
from autotuned.cache.usage import GroupUsage
from autotuned.cli.jobs import jobs_called
from autotuned.cli.output import counted, duration, json_option, note, print_json, say
from autotuned.cli.rates import by_step, hit_rate, overall, tuned_rate
from autotuned.cli.store import open_store
from autotuned.cli.table import print_table

_COLUMNS = ("tuned", "hit", "calls", "searches", "spent")
_BAR_CELLS = 20


@click.command(short_help="Show jobs' tuned and hit rates, step by step.")
@click.option("--job", "name", metavar="NAME", help="Only jobs whose name or script begins with this.")
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Show this rank's steps, not all ranks' sum.")
@click.option("--plot", metavar="FILE", help="Also draw the steps into a .png, .svg or .pdf file.")
@json_option
def stats(name: str | None, rank: int | None, plot: str | None, as_json: bool) -> None:
    """Show running and ended jobs, and the ranks and steps of the latest one.

    A call is a hit when there was a choice for it already, and tuned when it ran a measured winner.
    """
    with open_store() as admin:
        jobs = admin.statistics() if name is None else jobs_called(admin, name)
    # Of the jobs that have most to show, the one that reported last.
    latest = max(reversed(jobs), key=lambda job: (bool(job.usage.steps), overall(job.usage).calls > 0), default=None)
    if latest and rank is not None and rank not in latest.ranks:
        raise ArgumentError(f"job {latest.name!r} has no rank {rank}; it has {', '.join(map(str, latest.ranks))}")
    if plot is not None:
        from autotuned.cli.plot import draw

        draw(latest, rank, plot)
        note(f"Wrote {plot}.")
    if as_json:
        print_json({"jobs": list(map(_job_json, jobs))})
    elif latest is None:
        note("No job has reported yet. One does at each at.step() or optimizer step, and when it ends.")
    else:
        _print_jobs(jobs)
        _print_details(latest, rank)
        if other := next((job for job in reversed(jobs) if job is not latest and job.usage.steps), None):
            note(f"For another job's steps: autotuned stats --job={shlex.quote(other.name)}")


def _counts_json(counts: GroupUsage) -> dict[str, Any]:
    return {"tuned_rate": tuned_rate(counts), "hit_rate": hit_rate(counts), "calls": counts.calls, **vars(counts)}


def _usage_json(usage: Usage) -> dict[str, Any]:
    groups = {group: _counts_json(counts) for group, counts in usage.totals.items()}
    steps = [{"step": step, **_counts_json(counts)} for step, counts in by_step(usage).items()]
    return _counts_json(overall(usage)) | {"groups": groups, "steps": steps}


def _job_json(job: JobStatistics) -> dict[str, Any]:
    facts = {"job": job.name, "started": job.started, "updated": job.updated, "processes": job.processes}
    facts |= {"script": job.script or None, "step_seconds": job.step_seconds or None}
    ranks = [{"rank": rank, **_usage_json(usage)} for rank, usage in job.ranks.items()]
    return facts | _usage_json(job.usage) | {"ranks": ranks}


def _percent(rate: float) -> str:
    """Only what is complete shows as 100%."""
    return f"{min(rate, 1 if rate == 1 else 0.99):.0%}"


def _cells(counts: GroupUsage) -> list[str]:
    rates = [_percent(rate(counts)) if counts.calls else "-" for rate in (tuned_rate, hit_rate)]
    return [*rates, f"{counts.calls:,}", f"{counts.searches:,}", duration(1e6 * counts.search_seconds or None) or "-"]


def _print_jobs(jobs: list[JobStatistics]) -> None:
    rows = [
        [
            *(job.name, "" if job.script in job.name else job.script),
            *(time.strftime("%m-%d %H:%M", time.localtime(job.updated)), str(len(job.ranks))),
            *(
                f"{max(job.usage.steps, default=-1) + 1:,}",
                duration(1e6 * job.step_seconds or None),
                *_cells(overall(job.usage)),
            ),
        ]
        for job in jobs
    ]
    numeric = "ranks", "steps", "step time", *_COLUMNS
    print_table(("job", "script", "updated", *numeric), rows, numeric)


def _print_details(job: JobStatistics, rank: int | None) -> None:
    usage = job.usage if rank is None else job.ranks[rank]
    ranks = [[str(number), *_cells(overall(part))] for number, part in job.ranks.items() if rank in (None, number)]
    groups = [[group, *_cells(counts)] for group, counts in sorted(usage.totals.items())]
    say()
    say(f"{job.name}, {counted(len(job.ranks), 'rank') if rank is None else f'rank {rank}'}", bold=True)
    steps = ("step", "█ tuned ▒ other hits"), _step_rows(by_step(usage))
    for heads, rows in (("rank",), ranks if len(job.ranks) > 1 else []), (("group",), groups), steps:
        if rows:
            say()
            print_table((*heads, *_COLUMNS), rows, numeric=("rank", "step", *_COLUMNS))


def _bar(counts: GroupUsage) -> str:
    tuned, hit = (int(_BAR_CELLS * rate(counts)) for rate in (tuned_rate, hit_rate))
    return ("█" * tuned).ljust(hit, "▒").ljust(_BAR_CELLS, "·")


def _step_rows(steps: dict[int, GroupUsage]) -> list[list[str]]:
    """Neighbouring steps that look alike share a row."""

    def likeness(numbered: tuple[int, int]) -> object:
        index, step = numbered
        return step if steps[step].searches else (step - index, _bar(steps[step]))

    rows = []
    for _, alike in itertools.groupby(enumerate(steps), likeness):
        run = [step for _, step in alike]
        counts = GroupUsage.total(steps[step].counts() for step in run)
        rows.append([f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]), _bar(counts), *_cells(counts)])
    return rows
