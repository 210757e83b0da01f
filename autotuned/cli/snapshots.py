"""`autotuned export`, `import` and `diff`."""

import os
from collections.abc import Sequence

import click

from autotuned.base.errors import Error
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.changes import Change, compare
from autotuned.cli.output import counted, duration, json_option, note, print_json, ratio, say
from autotuned.cli.store import HOW_JOBS_REPORT, open_store
from autotuned.cli.summary import Summary
from autotuned.cli.table import print_table

_HIGHER_BOUND = "`autotuned-daemon start --max-records N` allows more"


@click.command()
@click.argument("file")
@json_option
def export(file: str, as_json: bool) -> None:
    """Write every record, pin and ban to a snapshot file."""
    if file == "-":
        raise click.UsageError("a snapshot can't go to standard output; name a file")
    with open_store() as admin:
        if admin.is_empty():
            cause = "; ".join(admin.troubles()) or HOW_JOBS_REPORT
            raise Error(f"the store is empty, so {file} was not written; {cause}")
        records = admin.export(file)
        if untuned := len(admin.seen()):
            note(f"Jobs have met {counted(untuned, 'problem')} with no record; `autotuned tune --seen` adds those.")
    if as_json:
        print_json({"file": file, "records": records, "bytes": os.path.getsize(file)})
    else:
        say(f"Wrote {counted(records, 'record')} to {file}.")


@click.command("import", short_help="Merge snapshot files into the store.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@json_option
def import_(files: Sequence[str], as_json: bool) -> None:
    """Merge snapshots into the store, or none of them if one is damaged.

    Records can hold GPU code: import only files that you would trust as you trust a package.
    """
    with open_store() as admin:
        imported = admin.import_(files)
        if imported.added and (status := admin.status())["records"] >= status["max_records"]:
            note(f"The store is full at {status['max_records']:,} records, so the oldest go; {_HIGHER_BOUND}.")

    from autotuned.cli.applicability import foreign_records

    foreign = foreign_records(imported)
    outcomes = {name: getattr(imported, name) for name in ("added", "unchanged", "outranked", "removed")}
    if as_json:
        print_json(
            {"records": imported.records, **outcomes, "overrides": imported.overrides, "not_applicable": foreign}
        )
        return
    meanings = ("added", "here already", "outranked by a search here", "removed here earlier, which holds")
    parts = [f"{count:,} {meaning}" for count, meaning in zip(outcomes.values(), meanings, strict=True) if count]
    say(counted(imported.records, "record") + (f": {', '.join(parts)}." if parts else "."))
    if imported.overrides:
        say(f"{counted(imported.overrides, 'pin or ban', 'pins and bans')} merged.")
    for entry in foreign:
        say(f"Kept, but not for this machine: {counted(entry['records'], 'record')} {entry['reason']}.")


@click.command(short_help="Show what changed winner or speed between two snapshots.")
@click.argument("a")
@click.argument("b")
@click.option(
    "--threshold",
    type=click.FloatRange(min=0),
    default=5,
    show_default=True,
    metavar="PERCENT",
    help="The least change in time that counts.",
)
@json_option
def diff(a: str, b: str, threshold: float, as_json: bool) -> None:
    """Show what changed winner or speed from snapshot A to snapshot B, also across library versions."""
    with Snapshot(a) as first, Snapshot(b) as second:
        found = compare(first, second, threshold / 100)
    if as_json:
        changed = [{"a": vars(change.a), "b": vars(change.b)} for change in found.changed]
        alone = {"only_in_a": list(map(vars, found.only_in_a)), "only_in_b": list(map(vars, found.only_in_b))}
        print_json({"changed": changed, **alone, "unchanged": found.unchanged})
        return
    rows = [*map(_changed_row, found.changed)]
    rows += [_lone_row("only in A", summary) for summary in found.only_in_a]
    rows += [_lone_row("only in B", summary) for summary in found.only_in_b]
    if rows:
        header = ("change", "id", "problem", "time", "speed", "library", "winner")
        print_table(header, rows, numeric={"time", "speed"}, fold="time")
        say()
    alone_text = f"{len(found.only_in_a):,} only in {a}, {len(found.only_in_b):,} only in {b}"
    say(f"{len(found.changed):,} changed, {found.unchanged:,} unchanged, {alone_text}.")


def _arrow(before: str | None, after: str | None) -> str:
    return f"{before or 'none'} -> {after or 'none'}" if before != after else after or ""


def _changed_row(change: Change) -> list[str]:
    a, b = change
    kind = "winner" if a.winner != b.winner else "slower" if change.speed < 1 else "faster"
    times = _arrow(duration(a.time_us), duration(b.time_us)), ratio(a.time_us, b.time_us)
    return [kind, b.id, b.caption, *times, _arrow(a.library, b.library), _arrow(a.winner, b.winner)]


def _lone_row(kind: str, summary: Summary) -> list[str]:
    return [kind, summary.id, summary.caption, duration(summary.time_us), "", summary.library, summary.winner or ""]
