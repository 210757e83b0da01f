"""`autotuned tune`: its options, and what they ask to have tuned."""

from typing import Any

import click

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.cache.admin import Admin
from autotuned.cli.output import json_option
from autotuned.cli.store import HOW_JOBS_REPORT
from autotuned.workloads.spellings import DIRECTION_NAMES, DTYPE_NAMES

# What one process of a job typically holds.
_GPU_BATCH, _CPU_BATCH = 64, 1


@click.command(short_help="Tune models, files of problems, or what jobs have seen.")
@click.argument("workloads", nargs=-1, metavar="WORKLOAD...")
@click.option("--seen", is_flag=True, help="Tune what jobs met and left untuned, the most called first.")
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
@click.option("--layout", metavar="L", help="NCHW for channels first, NHWC for channels last.")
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
    workloads: tuple[str, ...], seen: bool, device_names: tuple[str, ...], dry_run: bool, as_json: bool, **changes: Any
) -> None:
    """Search for the fastest kernel of each problem that has none stored.

    A WORKLOAD is resnet50, mobilenet_v2, a file (CSV, MIOpenDriver commands or log, JSON), or - for standard input.
    Ctrl-C keeps what is finished. Commands that run at the same time share the work.
    """
    if not workloads and not seen:
        raise click.UsageError("name a workload, such as resnet50 or a file, or give --seen")
    if not workloads and any(changes.values()):
        raise click.UsageError("--seen tunes problems as jobs posed them; leave out the options that change problems")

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
            if seen:
                # With records in the store, nothing may be left because the jobs have tuned it all themselves.
                if not ((untuned := admin.seen()) or workloads or dry_run or admin.status()["records"]):
                    raise Error(f"no job has met a problem, and the store is empty; {HOW_JOBS_REPORT}")
                work += shares.of_seen(untuned, chosen if device_names else present_devices(), workload.skipped)
    names = list(dict.fromkeys(name for share in work for name in share.devices)) or [chosen[0].name]
    (tune_report.list_problems if dry_run else tune_report.run)(work, workload, names, as_json)
