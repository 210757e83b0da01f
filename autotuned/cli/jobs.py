"""Finding a job by what a user calls it, and `ls --job`."""

import shlex
from collections.abc import Iterator

from autotuned.base.errors import ArgumentError
from autotuned.cache.admin import Admin
from autotuned.cache.job import kept_name
from autotuned.cache.record import Stored
from autotuned.cache.statistics import JobStatistics
from autotuned.cli.output import counted, duration, note, print_json, say
from autotuned.cli.summary import GAIN_COLUMNS, Summary, summarise, summarise_choice
from autotuned.cli.table import print_table


def jobs_called(admin: Admin, name: str) -> list[JobStatistics]:
    """The job of that name, else those whose name or script begins with it. The one that reported last comes last."""
    jobs, wanted = admin.statistics(), kept_name(name)
    exact = [job for job in jobs if job.name == wanted]
    if not (found := exact or [job for job in jobs if job.name.startswith(wanted) or job.script.startswith(wanted)]):
        raise ArgumentError(f"no job is called {name!r}; `autotuned stats` lists them")
    return found


def latest_job_called(admin: Admin, name: str) -> JobStatistics:
    *others, job = jobs_called(admin, name)
    if others:
        note(f"Of {len(others) + 1:,} jobs that fit {name!r}, {job.name} reported last.")
    return job


def list_job(admin: Admin, name: str, group: str | None, as_json: bool) -> None:
    job = latest_job_called(admin, name)
    problems = [(summary, calls) for summary, calls in _problems(admin, job) if group in (None, summary.group)]
    if as_json:
        print_json(
            {
                "job": job.name,
                "problems": [vars(summary) | {"calls": calls} for summary, calls in problems],
                "declined": [{"operator": operator, "reason": reason} for operator, reason in job.declined],
            }
        )
        return
    if problems:
        header = "id", "problem", "calls", "time", *GAIN_COLUMNS, "winner"
        rows = [
            (each.id, each.caption, f"{calls:,}", duration(each.time_us), *each.gains, each.winner or "(untuned)")
            for each, calls in problems
        ]
        print_table(header, rows, numeric=header[2:-1], fold="calls")
    if job.declined:
        say()
        print_table(("left to PyTorch", "because"), list(job.declined))
    tuned = sum(bool(summary.winner) for summary, _ in problems)
    note(f"{job.name}: {tuned:,} of {counted(len(problems), 'problem')} tuned.")
    if tuned < len(problems):
        cure = f"autotuned tune --seen --job={shlex.quote(job.name)}"
        note(f"A job searches only problems that recur enough to repay it. For the others: {cure}")


def _problems(admin: Admin, job: JobStatistics) -> Iterator[tuple[Summary, int]]:
    """With their calls, the most called first. One whose record has since been removed can't be named any more."""
    untuned = {key.id: key for key, _ in admin.seen()}
    for id, calls in job.problems.most_common():
        if id in untuned:
            yield summarise_choice(untuned[id], Stored(), None), calls
        elif stored := next(admin.records(bytes.fromhex(id)), None):
            yield summarise(stored), calls
