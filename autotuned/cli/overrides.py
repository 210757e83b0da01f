"""`autotuned pin`, `ban`, their undoing, and `rm`. Running jobs see each change at their next step."""

import shlex
from collections.abc import Iterator, Sequence

import click

from autotuned.base.errors import ArgumentError
from autotuned.cache.admin import Admin
from autotuned.cache.record import Stored, Trial
from autotuned.cli.output import counted, duration, json_option, note, print_json, say, size
from autotuned.cli.spread import by_prefix
from autotuned.cli.store import open_store
from autotuned.cli.summary import record_of, summarise
from autotuned.search.choice import is_banned
from autotuned.search.limits import workspace_limit

_BANNED = "banned"  # how the reason begins when a search has passed over a candidate for that

_scope = click.argument("words", nargs=-1, metavar="ID|--all CANDIDATE")
_everywhere = click.option("--all", "everywhere", is_flag=True, help="For every problem, in place of ID.")


@click.command(short_help="Make a candidate the winner of one record.")
@click.argument("id")
@click.argument("candidate")
@json_option
def pin(id: str, candidate: str, as_json: bool) -> None:
    """Make CANDIDATE the winner of the record ID. `autotuned explain ID` lists the candidates."""
    with open_store() as admin:
        stored = admin.resolve(id)
        key, matches = record_of(stored).key, _named(stored, candidate)
        trial, *others = [trial for trial in matches if trial.name == candidate] or matches
        if others:
            raise ArgumentError(f"{candidate!r} fits {trial.name} and {others[0].name}; give a whole name")
        if trial.rejected:
            raise ArgumentError(f"{trial.name} was rejected ({trial.rejected}); pin a candidate that has a time")
        if not trial.stock and is_banned(trial.name, stored.bans):
            raise ArgumentError(f"{trial.name} is banned; undo that first with `autotuned unban`")
        admin.pin(key, trial.name)
        if not trial.stock and trial.workspace > workspace_limit():
            note(
                f"It needs {size(trial.workspace)}, so it runs only where FLAGS_conv_workspace_size_limit allows that."
            )
        _report(admin, stored, f"Pinned {trial.name}.", True, as_json)


@click.command()
@click.argument("id")
@json_option
def unpin(id: str, as_json: bool) -> None:
    """Undo a record's pin."""
    with open_store() as admin:
        stored = admin.resolve(id)
        changed = admin.unpin(record_of(stored).key)
        _report(admin, stored, f"Unpinned {stored.pin}." if changed else "Nothing was pinned.", changed, as_json)


@click.command(short_help="Keep a candidate from running, for one record or for all.")
@_scope
@_everywhere
@json_option
def ban(words: Sequence[str], everywhere: bool, as_json: bool) -> None:
    """Keep CANDIDATE from running, for the record ID or for every problem.

    CANDIDATE is a name from `autotuned explain`, or the part before a slash for a whole family.
    """
    id, candidate = _split(words, everywhere)
    with open_store() as admin:
        if id is None:
            admin.ban(None, candidate)
            if all(
                trial.stock for stored in admin.records(words=[candidate]) for trial in _matching(stored, candidate)
            ):
                note("No record has such a candidate to ban; if the name is wrong, `autotuned unban --all` undoes it.")
            _report_everywhere(admin, f"Banned {candidate} everywhere.", True, as_json)
            return
        stored = admin.resolve(id)
        if all(trial.stock for trial in _named(stored, candidate)):
            raise ArgumentError(f"{candidate} is PyTorch's own kernel, which can't be banned; pin another candidate")
        admin.ban(record_of(stored).key, candidate)
        _report(admin, stored, f"Banned {candidate}.", True, as_json)


@click.command(short_help="Undo a ban.")
@_scope
@_everywhere
@json_option
def unban(words: Sequence[str], everywhere: bool, as_json: bool) -> None:
    """Undo the ban that was made with the same arguments, or end a candidate's suspension after crashes."""
    id, candidate = _split(words, everywhere)
    with open_store() as admin:
        stored = None if id is None else admin.resolve(id)
        changed = admin.unban(record_of(stored).key if stored else None, candidate)
        done = f"Unbanned {candidate}." if changed else f"There was no such ban on {candidate}."
        _note_other_bans(candidate, stored, admin.bans_everywhere())
        if stored is None:
            _report_everywhere(admin, done, changed, as_json)
        else:
            _report(admin, stored, done, changed, as_json)
        if changed:
            _note_untimed(admin, candidate, stored)


@click.command(short_help="Remove records, so that their problems are searched again.")
@click.argument("ids", nargs=-1, metavar="ID...|--all")
@click.option("--all", "everything", is_flag=True, help="Every record.")
@json_option
def rm(ids: Sequence[str], everything: bool, as_json: bool) -> None:
    """Remove records, so that their problems are searched again. Pins and bans stay."""
    if bool(ids) == everything:
        raise click.UsageError("give either the ids of records or --all")
    with open_store() as admin:
        keys = {record_of(admin.resolve(id)).key for id in ids}
        removed = admin.remove(None) if everything else sum(map(admin.remove, keys))
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {counted(removed, 'record')}.")


def _note_other_bans(candidate: str, before: Stored | None, everywhere: frozenset[str]) -> None:
    """A ban on a family, or on a part of the name, outlasts the undoing of one on the whole name."""
    scopes = dict.fromkeys(before.bans - {candidate}, record_of(before).key.id) if before else {}
    for ban, scope in sorted((scopes | dict.fromkeys(everywhere, "--all")).items()):
        if is_banned(candidate, [ban]) or is_banned(ban, [candidate]):
            where = "everywhere" if ban in everywhere else "for this record"
            note(f"{ban} is still banned {where}, which `autotuned unban {scope} {shlex.quote(ban)}` undoes.")


def _note_untimed(admin: Admin, candidate: str, only: Stored | None) -> None:
    def untimed(prefix: bytes) -> Iterator[str]:
        for stored in admin.records(prefix, [candidate, _BANNED]):
            if any((trial.rejected or "").startswith(_BANNED) for trial in _matching(stored, candidate)):
                yield record_of(stored).key.id

    ids = untimed(record_of(only).key.digest) if only else by_prefix(admin, untimed)
    if first := next(ids, None):
        note(
            f"It has no time in {counted(1 + sum(1 for _ in ids), 'record')} searched during the ban, such as {first}; "
            "to search again, tune with AUTOTUNED_POLICY=SEARCH_DB_UPDATE."
        )


def _split(words: Sequence[str], everywhere: bool) -> tuple[str | None, str]:
    if len(words) != 2 - everywhere or not (candidate := words[-1].strip().strip("/")):
        raise click.UsageError("give ID CANDIDATE, or --all CANDIDATE")
    return None if everywhere else words[0], candidate


def _matching(stored: Stored, candidate: str) -> list[Trial]:
    return [trial for trial in record_of(stored).trials if is_banned(trial.name, [candidate])]


def _named(stored: Stored, candidate: str) -> list[Trial]:
    if not (matches := _matching(stored, candidate)):
        id = record_of(stored).key.id
        raise ArgumentError(f"{id} has no candidate {candidate!r}; `autotuned explain {id}` lists those it has")
    return matches


def _report(admin: Admin, before: Stored, done: str, changed: bool, as_json: bool) -> None:
    summary = summarise(admin.resolve(record_of(before).key.digest.hex()))
    if as_json:
        print_json(vars(summary) | {"changed": changed})
    elif summary.winner:
        say(f"{done} {summary.id} runs {summary.winner}, in {duration(summary.time_us)}.")
    else:
        say(f"{done} {summary.id} has no timed candidate left, so it counts as untuned.")


def _report_everywhere(admin: Admin, done: str, changed: bool, as_json: bool) -> None:
    if as_json:
        print_json({"bans": sorted(admin.bans_everywhere()), "changed": changed})
    else:
        say(done)
