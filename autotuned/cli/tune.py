"""`autotuned tune`: its options, and what they ask to have tuned."""

import contextlib
import importlib
import math
import time
from collections import Counter
from typing import Any

import click

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.cache.admin import Admin
from autotuned.cache.key import Key
from autotuned.cli.jobs import latest_job_called
from autotuned.cli.output import json_option, note
from autotuned.cli.store import HOW_JOBS_REPORT
from autotuned.workloads.spellings import DIRECTION_NAMES, DTYPE_NAMES

# What one process of a job typically holds.
_GPU_BATCH, _CPU_BATCH = 64, 1
_SCRIPT_S = 300.0  # how long a script may run where no time limit is given


class _Tune(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows `--` is a command to run, which click would add to the workloads."""
        end = args.index("--") if "--" in args else len(args)
        ctx.params["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_Tune, short_help="Tune a script, models, files of problems, or what jobs have seen.")
@click.argument("workloads", nargs=-1, metavar="WORKLOAD... | -- COMMAND...")
@click.option("--seen", is_flag=True, help="Tune what jobs met and left untuned, the most called first.")
@click.option("--job", metavar="NAME", help="With --seen: only what this job met. A prefix is enough.")
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="With --seen or a script: the N most called.")
@click.option(
    "--time-limit",
    "limit_s",
    type=click.FloatRange(min=0, max=1e6, min_open=True),
    metavar="SECONDS",
    help="Stop after so long, and keep what is finished.",
)
@click.option(
    "--device",
    "device_names",
    multiple=True,
    metavar="D",
    help="cpu, cuda:N, rocm:N, or cuda or rocm for all; may be repeated. Default: every visible GPU, else the CPU.",
)
@click.option(
    "--batch",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"The batch size. Built-in models default to {_GPU_BATCH} on a GPU and {_CPU_BATCH} on the CPU.",
)
@click.option(
    "--dtype",
    type=click.Choice(list(DTYPE_NAMES), case_sensitive=False),
    metavar="T",
    help="float32, float16, bfloat16 or float64.",
)
@click.option("--layout", metavar="L", help="channels_first or channels_last, also called NCHW and NHWC.")
@click.option(
    "--direction",
    "directions",
    type=click.Choice(list(DIRECTION_NAMES), case_sensitive=False),
    multiple=True,
    metavar="D",
    help=f"Only these, of {', '.join(DIRECTION_NAMES)}; may be repeated.",
)
@click.option("--bias", is_flag=True, help="Add a bias to every forward convolution.")
@click.option("--no-tf32", is_flag=True, help="Keep float32 from using TF32.")
@click.option("--deterministic", is_flag=True, help="Tune for jobs in deterministic mode.")
@click.option("--dry-run", is_flag=True, help="List the problems, and tune nothing.")
@json_option
def tune(
    workloads: tuple[str, ...],
    command: list[str],
    seen: bool,
    job: str | None,
    top: int | None,
    limit_s: float | None,
    device_names: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    **changes: Any,
) -> None:
    """Search for the fastest kernel of each problem that has none stored.

    A WORKLOAD is resnet50, mobilenet_v2, a file (CSV, MIOpenDriver commands or log, JSON), or - for standard input.
    A COMMAND, such as `-- python train.py`, runs until its steps bring no new problems, and those are tuned.
    Ctrl-C keeps what is finished. Commands that run at the same time share the work.
    """
    deadline = time.monotonic() + (limit_s or math.inf)
    if command and (workloads or seen):
        raise click.UsageError("a script is tuned by itself; leave out the workloads and --seen")
    if not (workloads or seen or command):
        raise click.UsageError("name a workload, such as resnet50 or a file, or give `-- python train.py` or --seen")
    if not workloads and any(changes.values()):
        raise click.UsageError("problems are tuned as jobs posed them; leave out the options that change problems")
    if job is not None and not seen:
        raise click.UsageError("--job goes with --seen")
    if top and not (seen or command):
        raise click.UsageError("--top goes with --seen or a script")
    met = _problems_of_script(command, limit_s or _SCRIPT_S) if command else []

    from autotuned.base.layout import names_channels_last
    from autotuned.cli import devices, shares, tune_report
    from autotuned.devices.registry import present_devices
    from autotuned.workloads.read import read_workloads
    from autotuned.workloads.workload import Options

    if changes["layout"] is not None:
        names_channels_last(changes["layout"])  # or a line of some file would get the blame
    options = Options(
        batch=changes["batch"],
        dtype=DTYPE_NAMES.get(changes["dtype"]),
        layout=changes["layout"],
        allow_tf32=False if changes["no_tf32"] else None,
        bias=changes["bias"],
        directions=frozenset(() if "all" in changes["directions"] else changes["directions"]),
    )
    chosen = devices.named(device_names) or devices.best()
    workload = read_workloads(workloads, options, _CPU_BATCH if chosen[0].name == "cpu" else _GPU_BATCH)
    work = shares.of_workload(workload.items, chosen, changes["deterministic"])
    # Unlike a job, which goes on without the daemon, this would have nowhere to leave its results.
    if seen or not (dry_run or settings.get("AUTOTUNED_FROZEN")):
        with Admin() as admin:
            met = _seen(admin, job) if seen else met
            # With records in the store, nothing may be left because the jobs have tuned it all themselves.
            if seen and not (met or workloads or dry_run or admin.status()["records"]):
                raise Error(f"no job has met a problem, and the store is empty; {HOW_JOBS_REPORT}")
    if met:
        work += shares.of_seen(met, chosen if device_names else present_devices(), workload.skipped, top)
    names = list(dict.fromkeys(name for share in work for name in share.devices)) or [chosen[0].name]
    if dry_run:
        tune_report.list_problems(work, workload, names, as_json)
    else:
        tune_report.run(work, workload, names, as_json, deadline)


def _seen(admin: Admin, job: str | None) -> list[tuple[Key, int]]:
    if job is None:
        return admin.seen()
    calls, untuned = latest_job_called(admin, job).problems, {key.id: key for key, _ in admin.seen()}
    return [(untuned[id], count) for id, count in calls.most_common() if id in untuned]


def _problems_of_script(command: list[str], limit_s: float) -> list[tuple[Key, int]]:
    """Each with its calls, the most called first."""
    from autotuned.cli.script import run_script

    run, calls = run_script(command, False, limit_s), Counter[Key]()
    for findings in run.ranks:
        for key, count in findings.problems:
            calls[key] += count
    if not run.is_finished:
        note(f"Note: {run.ending}.")
    elif any(findings.is_cut_short for findings in run.ranks):
        note("Note: the script was still meeting new problems when it was stopped.")
    # As in the script, so that the libraries here are the copies that PyTorch brings, whose versions the keys hold.
    with contextlib.suppress(ImportError):
        importlib.import_module("torch")
    return calls.most_common()
