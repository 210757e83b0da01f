"""`autotuned ls`."""

import json
import shlex
import sys
from collections.abc import Iterable

import click

from autotuned.base import settings
from autotuned.cache.admin import Admin
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.output import counted, duration, json_option, note, ratio
from autotuned.cli.store import open_store
from autotuned.cli.summary import Summary, record_of, summarise
from autotuned.cli.table import print_table


@click.command()
@click.option("--group", metavar="NAME", help="Only this operator, such as conv or aten::layer_norm, or tunable.")
@click.option("--snapshot", metavar="FILE", help="List this file instead of the store.")
@json_option
def ls(group: str | None, snapshot: str | None, as_json: bool) -> None:
    """List the records and their winners."""
    with open_store() if snapshot is None else Snapshot(snapshot) as source:
        summaries = (summarise(stored) for stored in source.records() if group in (None, record_of(stored).key.group))
        if as_json:
            _stream_json(summaries)
            return
        _print_records(summaries, "`autotuned tune resnet50` makes some" if group is snapshot is None else "")
        if isinstance(source, Admin) and (bans := source.bans_everywhere()):
            note(f"Banned everywhere: {', '.join(sorted(bans))}")
        if snapshot is None and (deployed := settings.get("AUTOTUNED_SNAPSHOT")):
            note(f"Jobs also read AUTOTUNED_SNAPSHOT: autotuned ls --snapshot={shlex.quote(str(deployed))}")


def _stream_json(summaries: Iterable[Summary]) -> None:
    """A record a line, so that a store of any size fits in memory."""
    sys.stdout.write("[")
    for index, summary in enumerate(summaries):
        sys.stdout.write(",\n" * bool(index) + json.dumps(vars(summary)))
    click.echo("]")


def _print_records(summaries: Iterable[Summary], hint: str) -> None:
    rows = [
        [
            *(summary.id, summary.caption, duration(summary.time_us), ratio(summary.heuristic_us, summary.time_us)),
            *(_overrides(summary), summary.winner or "(none allowed)", f"{summary.model}; {summary.library}"),
        ]
        for summary in summaries
    ]
    if not rows:
        note(f"No records; {hint}." if hint else "No records.")
        return
    rows.sort(key=lambda row: (row[-1], row[1]))
    header = ["id", "problem", "time", "gain", "overrides", "winner", "device"]
    platforms = {row[-1] for row in rows}
    print_table(header[:-1] if len(platforms) == 1 else header, rows, numeric={"time", "gain"}, fold="time")
    note(counted(len(rows), "record") + (f" for {rows[0][-1]}." if len(platforms) == 1 else "."))


def _overrides(summary: Summary) -> str:
    return ", ".join(["pinned"] * bool(summary.pin) + [counted(len(summary.bans), "ban")] * bool(summary.bans))
