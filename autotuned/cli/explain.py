"""`autotuned explain`."""

import dataclasses
import json
import shlex
from itertools import islice
from typing import Any

import click

from autotuned.base.errors import ArgumentError
from autotuned.cache import codec
from autotuned.cache.key import Key
from autotuned.cache.record import Stored, Trial
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.output import counted, duration, json_option, print_json, ratio, say, size
from autotuned.cli.store import open_store
from autotuned.cli.summary import Summary, choice_of, record_of, summarise
from autotuned.cli.table import print_table
from autotuned.search.choice import is_banned, is_deferred, noise_us, rank, slows_pytorch
from autotuned.search.limits import workspace_limit


@click.command(short_help="Show one record's candidates, and why the winner won.")
@click.argument("id")
@click.option("--snapshot", metavar="FILE", help="Take the record from this file instead of the store.")
@json_option
def explain(id: str, snapshot: str | None, as_json: bool) -> None:
    """Show every candidate of a record, why the winner won, and a command that poses the problem again.

    ID is from `autotuned ls`; its first few digits are enough.
    """
    if snapshot is None:
        with open_store() as admin:
            stored = admin.resolve(id)
    else:
        stored = _in_snapshot(snapshot, id)
    record, summary = record_of(stored), summarise(stored)
    trials = sorted(record.trials, key=lambda t: (t.name != summary.winner, t.rejected is not None, t.time_us))
    reason, command = _why(stored) + _caveats(summary), _reproduction(record.key)
    if as_json:
        search = {"search_seconds": record.search_seconds, "generation": record.generation, "wins": record.wins}
        candidates = [_candidate(trial, stored, summary) for trial in trials]
        print_json(vars(summary) | search | {"reason": reason, "reproduce": command, "candidates": candidates})
        return
    say(f"{summary.id}  {summary.caption}", bold=True)
    say(f"{summary.model}; {summary.library}")
    say(f"{counted(len(trials), 'candidate')}, searched in {record.search_seconds:.2f} s")
    say()
    header = ("candidate", "time", "spread", "host time", "workspace", "vs heuristic", "remarks")
    print_table(header, [_row(trial, stored, summary) for trial in trials], numeric=header[1:-1], fold="time")
    say()
    say(reason)
    if summary.winner and summary.winner == summary.heuristic:
        say("The heuristic makes the same choice.")
    elif gain := ratio(summary.heuristic_us, summary.time_us):
        say(f"It is {gain} as fast as the heuristic's choice, {summary.heuristic}.")
    if command:
        say()
        say("To search again, here or on another machine:")
        say(f"  {command}")


def _in_snapshot(path: str, id: str) -> Stored:
    digits = id.strip().lower()
    with Snapshot(path) as snapshot:
        entries = (e for e in snapshot.entries(codec.RECORD) if codec.digest_of(e.address).hex().startswith(digits))
        found = list(islice(codec.assemble_all(entries, snapshot.entries(codec.OVERRIDE)), 2))
    if not digits or len(found) != 1:
        amount = "several records" if digits and found else "no record"
        raise ArgumentError(f"the id {id!r} fits {amount} in {path}; `autotuned ls --snapshot` lists them")
    return found[0]


def _obstacle(trial: Trial, stored: Stored) -> str | None:
    """What keeps a candidate from being chosen, however fast it is."""
    if trial.rejected or trial.stock:
        return trial.rejected
    if is_banned(trial.name, stored.bans):
        return "banned"
    return "over FLAGS_conv_workspace_size_limit" if trial.workspace > workspace_limit() else None


def _why(stored: Stored) -> str:
    if not (winner := choice_of(stored)):
        return "No candidate is allowed: each was rejected, is banned or is over the workspace limit."
    if winner.name == stored.pin:
        return f"{winner.name} wins because it is pinned."
    usable = rank(stored, workspace_limit())
    fastest = min(usable, key=lambda trial: trial.time_us)
    if fastest.time_us >= winner.time_us:
        barred = any(not trial.rejected and trial.time_us < winner.time_us for trial in record_of(stored).trials)
        cause = "is the fastest" + " of those allowed" * barred if len(usable) > 1 else "is the only one allowed"
    elif slows_pytorch(fastest) and any(trial.stock for trial in usable):
        cause = f"leaves the cores to PyTorch, while the threads of {fastest.name} keep them after a call"
    elif winner.stock:
        cause = f"is not clearly beaten by {fastest.name}, once host time and noise are counted"
        cause += ", since a fused chain's calls are still made" * is_deferred(record_of(stored))
    elif fastest.stock:
        cause = f"is as fast as {fastest.name} and takes the host less time"
    elif winner.workspace < fastest.workspace and winner.time_us <= fastest.time_us + noise_us(fastest):
        cause = f"is within noise of {fastest.name} and needs less workspace"
    else:
        cause = f"takes the host less time than {fastest.name}"
    idle_pin = f" The pin on {stored.pin} has no effect, since that is not allowed." if stored.pin else ""
    return f"{winner.name} wins because it {cause}.{idle_pin}"


def _caveats(summary: Summary) -> str:
    from autotuned.triton_tuning.keys import GROUP_PREFIX

    unchecked = " Triton timed these configs, and nothing checked their results."
    disturbed = " The machine was too busy for these times to be trusted."
    return unchecked * summary.group.startswith(GROUP_PREFIX) + disturbed * summary.disturbed


def _candidate(trial: Trial, stored: Stored, summary: Summary) -> dict[str, Any]:
    times = {name: None if trial.rejected else getattr(trial, name) for name in ("time_us", "spread_us", "host_us")}
    speedup = summary.heuristic_us / trial.time_us if summary.heuristic_us and times["time_us"] else None
    return {
        "name": trial.name,
        **times,
        "workspace": trial.workspace,
        "speedup_over_heuristic": speedup,
        "framework": trial.stock,
        "rejected": _obstacle(trial, stored),
    }


def _row(trial: Trial, stored: Stored, summary: Summary) -> list[str]:
    roles = {"winner": summary.winner, "heuristic": summary.heuristic, "pinned": summary.pin}
    remarks = [role for role, name in roles.items() if name == trial.name] + ["drop-in only"] * trial.stock
    remark = ", ".join(filter(None, [*remarks, _obstacle(trial, stored)]))
    if trial.rejected:
        return [trial.name, "", "", "", size(trial.workspace or None), "", remark]
    times = map(duration, (trial.time_us, trial.spread_us or None, trial.host_us or None))
    return [trial.name, *times, size(trial.workspace), ratio(summary.heuristic_us, trial.time_us), remark]


def _is_default(value: object, default: object) -> bool:
    return set(value) == {default} if isinstance(value, tuple) else value == default


def _reproduction(key: Key) -> str | None:
    """None for a user's function, whose code only their program has."""
    from autotuned.cli.devices import threads_of
    from autotuned.operators.registry import OPERATORS

    if key.group not in OPERATORS:
        return None
    defaults = {field.name: field.default for field in dataclasses.fields(OPERATORS[key.group].problem)}
    fields = {name: value for name, value in key.problem.items() if not _is_default(value, defaults.get(name))}
    workload = json.dumps({"group": key.group, "problem": fields}, separators=(",", ":"))
    threads = threads_of(key.device)
    variables = ["AUTOTUNED_POLICY=SEARCH_DB_UPDATE", *[f"OMP_NUM_THREADS={threads}"] * bool(threads)]
    options = ["--device cpu"] * bool(threads) + ["--deterministic"] * key.deterministic
    return " ".join(["echo", shlex.quote(workload), "|", *variables, "autotuned tune -", *options])
