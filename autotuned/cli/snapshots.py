"""`autotuned export`, `import` and `diff`."""

import contextlib
import json
import os
from collections.abc import Sequence

import click

from autotuned.base.errors import Error
from autotuned.cli.changes import KINDS, UNCHANGED, Changes, Difference
from autotuned.cli.output import counted, duration, json_option, note, print_json, print_json_list, ratio, say
from autotuned.cli.spread import FEW_RECORDS
from autotuned.cli.store import HOW_JOBS_REPORT, open_store
from autotuned.cli.summary import Summary
from autotuned.cli.table import print_table

_LARGE_BYTES = 50 << 20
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
            note("Without them, a job in frozen mode can raise CacheMiss when it meets one.")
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
    if sum(os.path.getsize(path) for path in (a, b) if os.path.isfile(path)) > _LARGE_BYTES:
        note(f"Comparing {a} with {b}...")  # no row can come sooner, as the worst comes first
    with contextlib.closing(Changes(a, b, threshold / 100, _as_json if as_json else _as_row)) as found:
        if as_json:
            _print_changes_as_json(found)
        else:
            _print_changes(a, b, found)


def _print_changes_as_json(found: Changes) -> None:
    for index, kind in enumerate(KINDS):
        click.echo(f'{", " if index else "{"}"{kind}": ', nl=False)
        print_json_list(found.of_kind(kind))
    click.echo(f', "unchanged": {found.counts[UNCHANGED]}}}')


def _print_changes(a: str, b: str, found: Changes) -> None:
    changed, only_in_a, only_in_b = (found.counts[kind] for kind in KINDS)
    if total := changed + only_in_a + only_in_b:
        rows = (json.loads(row) for kind in KINDS for row in found.of_kind(kind))
        header = ("change", "id", "problem", "time", "speed", "library", "winner")
        print_table(header, rows if total > FEW_RECORDS else list(rows), numeric={"time", "speed"}, fold="time")
        say()
    alone_text = f"{only_in_a:,} only in {a}, {only_in_b:,} only in {b}"
    say(f"{changed:,} changed, {found.counts[UNCHANGED]:,} unchanged, {alone_text}.")


def _as_json(difference: Difference) -> str:
    a, b = difference
    return json.dumps({"a": vars(a), "b": vars(b)} if a and b else vars(a or b))


def _as_row(difference: Difference) -> str:
    match difference:
        case Summary() as a, Summary() as b:
            kind = "winner" if a.winner != b.winner else "slower" if difference.speed < 1 else "faster"
            times = _arrow(duration(a.time_us), duration(b.time_us)), ratio(a.time_us, b.time_us)
            row = [kind, b.id, b.caption, *times, _arrow(a.library, b.library), _arrow(a.winner, b.winner)]
        case (Summary() as lone, _) | (_, Summary() as lone):
            kind = "only in A" if difference.a else "only in B"
            row = [kind, lone.id, lone.caption, duration(lone.time_us), "", lone.library, lone.winner or ""]
    return json.dumps(row)


def _arrow(before: str | None, after: str | None) -> str:
    return f"{before or 'none'} -> {after or 'none'}" if before != after else after or ""
