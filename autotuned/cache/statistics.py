"""What the daemon has kept of jobs' usage."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autotuned.cache.details import Details, read_details
from autotuned.cache.usage import Counts, GroupUsage


@dataclass
class Usage:
    """Counts by group."""

    totals: dict[str, GroupUsage] = field(default_factory=dict)  # of all calls, whether or not their step is kept
    steps: dict[int, dict[str, GroupUsage]] = field(default_factory=dict)  # the first and the latest, ascending

    def add(self, process: Mapping[str, Any]) -> None:
        _add_rows(self.totals, process["totals"])
        for step, rows in process["steps"]:
            _add_rows(self.steps.setdefault(step, {}), rows)
        self.steps = dict(sorted(self.steps.items()))


@dataclass
class JobStatistics:
    name: str
    started: float  # seconds since the epoch
    updated: float
    processes: int = 0
    usage: Usage = field(default_factory=Usage)  # of all ranks together
    ranks: dict[int, Usage] = field(default_factory=dict)  # ascending; processes of one rank are added up
    script: str = ""
    step_seconds: float = 0.0  # of its slowest process; 0 if none has timed a step
    problems: Counter[str] = field(default_factory=Counter)  # their calls, by id
    declined: dict[tuple[str, str], None] = field(default_factory=dict)  # operators, with reasons

    def add(self, details: Details) -> None:
        self.script = self.script or details.script
        self.step_seconds = max(self.step_seconds, details.step_seconds)
        self.problems.update(details.problems)
        self.declined |= dict.fromkeys(details.declined)


def _add_rows(groups: dict[str, GroupUsage], rows: Mapping[str, Counts]) -> None:
    for group, counts in rows.items():
        groups[group] = GroupUsage.total((counts, groups[group].counts()) if group in groups else (counts,))


def by_job(processes: Iterable[Mapping[str, Any]]) -> list[JobStatistics]:
    """The job that reported last comes last."""
    jobs: dict[str, JobStatistics] = {}
    for process in sorted(processes, key=lambda process: process["rank"]):
        job = jobs.setdefault(process["job"], JobStatistics(process["job"], process["started"], process["updated"]))
        job.started = min(job.started, process["started"])
        job.updated = max(job.updated, process["updated"])
        job.processes += 1
        job.usage.add(process)
        job.ranks.setdefault(process["rank"], Usage()).add(process)
        if details := read_details(process.get("details")):
            job.add(details)
    return sorted(jobs.values(), key=lambda job: job.updated)
