"""`autotuned ls`."""

import itertools
import json
import shlex
from collections.abc import Iterator

import click

from autotuned.base import settings
from autotuned.cache.admin import Admin
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.jobs import list_job
from autotuned.cli.output import counted, duration, json_option, note, print_json_list
from autotuned.cli.spread import FEW_RECORDS, by_prefix
from autotuned.cli.store import open_store
from autotuned.cli.summary import GAIN_COLUMNS, Summary, record_of, summarise
from autotuned.cli.table import print_table


@click.command()
@click.option("--group", metavar="NAME", help="Only this operator, such as conv or aten::layer_norm, or tunable.")
@click.option("--snapshot", metavar="FILE", help="List this file instead of the store.")
@click.option("--job", metavar="NAME", help="Only the problems of this job, with their calls. A prefix is enough.")
@json_option
def ls(group: str | None, snapshot: str | None, job: str | None, as_json: bool) -> None:
    """List the records and their winners."""
    if job is not None:
        if snapshot is not None:
            raise click.UsageError("a snapshot holds no jobs; give --job or --snapshot")
        with open_store() as admin:
            list_job(admin, job, group, as_json)
        return
    with open_store() if snapshot is None else Snapshot(snapshot) as source:

        def summaries(prefix: bytes) -> Iterator[Summary]:
            found = source.records(prefix, [group] if group else ())
            return (summarise(stored) for stored in found if group in (None, record_of(stored).key.group))

        if as_json:
            print_json_list(by_prefix(source, lambda prefix: (json.dumps(vars(each)) for each in summaries(prefix))))
            click.echo()
            return
        rows = by_prefix(source, lambda prefix: map(_row, summaries(prefix)))
        _print_records(rows, "`autotuned tune resnet50` makes some" if group is snapshot is None else "")
        if isinstance(source, Admin) and (bans := source.bans_everywhere()):
            note(f"Banned everywhere: {', '.join(sorted(bans))}")
        if snapshot is None and (deployed := settings.get("AUTOTUNED_SNAPSHOT")):
            note(f"Jobs also read AUTOTUNED_SNAPSHOT: autotuned ls --snapshot={shlex.quote(str(deployed))}")


def _row(summary: Summary) -> list[str]:
    return [
        *(summary.id, summary.caption, duration(summary.time_us), *summary.gains),
        *(_overrides(summary), summary.winner or "(none allowed)", f"{summary.model}; {summary.library}"),
    ]


def _print_records(rows: Iterator[list[str]], hint: str) -> None:
    """A few are sorted by device and problem. More are printed as they come, in the order of their ids."""
    header, numeric = ["id", "problem", "time", *GAIN_COLUMNS, "overrides", "winner", "device"], {"time", *GAIN_COLUMNS}
    if not (first := list(itertools.islice(rows, FEW_RECORDS + 1))):
        note(f"No records; {hint}." if hint else "No records.")
    elif len(first) > FEW_RECORDS:
        printed = itertools.count()
        print_table(
            header, (row for row, _ in zip(itertools.chain(first, rows), printed, strict=False)), numeric, "time"
        )
        note(f"{counted(next(printed), 'record')}.")
    else:
        first.sort(key=lambda row: (row[-1], row[1]))
        platforms = {row[-1] for row in first}
        print_table(header[:-1] if len(platforms) == 1 else header, first, numeric, "time")
        note(counted(len(first), "record") + (f" for {first[0][-1]}." if len(platforms) == 1 else "."))


def _overrides(summary: Summary) -> str:
    if not (summary.pin or summary.bans):
        return ""
    return ", ".join(["pinned"] * bool(summary.pin) + [counted(len(summary.bans), "ban")] * bool(summary.bans))
