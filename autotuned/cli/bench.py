"""`autotuned bench`."""

import click

from autotuned.cli.output import json_option, note


@click.command(short_help="Measure a script's steps with and without tuning.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--time-limit",
    "limit_s",
    type=click.FloatRange(min=0, max=1e6, min_open=True),
    default=300,
    metavar="SECONDS",
    help="For the whole run. Default: 300.",
)
@json_option
def bench(command: tuple[str, ...], limit_s: float, as_json: bool) -> None:
    """Run an unchanged PyTorch script, tune it, time its steps with and without tuning in turns, and stop it.

    \b
    autotuned bench -- python train.py
    autotuned bench -- torchrun --nproc-per-node 8 train.py

    The script's own output goes to stderr. The winners stay in the store.
    """
    from autotuned.cli.bench_report import report
    from autotuned.cli.script import run_script

    note(f"Tuning the script and then timing its steps, for at most {limit_s:g} s.")
    report(run_script(command, True, limit_s), as_json)
