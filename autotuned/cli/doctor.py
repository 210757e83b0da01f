"""`autotuned doctor`."""

import itertools
from collections.abc import Sequence

import click

from autotuned.cli.output import FAILED, counted, json_option, print_json, printable, say

_COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "failed": "red"}


@click.command(short_help="Check the libraries, devices, daemon and store.")
@click.option("--self-test", "testing", is_flag=True, help="Also search and check every operator; stores nothing.")
@click.option("--device", "device_names", multiple=True, metavar="D", help="Self-test this device alone, not all.")
@click.option("--build", "builds", is_flag=True, help="Build the PyTorch drop-in's native hook now, as for an image.")
@json_option
def doctor(testing: bool, builds: bool, device_names: Sequence[str], as_json: bool) -> None:
    """Show the libraries, devices, daemon and store that were found, and what to do about each one missing.

    The exit status is 1 if something is broken. What is merely absent, such as a GPU, is no failure.
    """
    from autotuned.cli import checkup, devices, hook_check, self_test, triton_check

    if device_names and not testing:
        raise click.UsageError("--device goes with --self-test")
    chosen = devices.named(device_names)
    findings = itertools.chain(checkup.examine(), hook_check.findings(builds), triton_check.findings())
    if testing:
        findings = itertools.chain(findings, self_test.findings(chosen))
    found: list[checkup.Finding] = []
    # Printed as they come, so that a crash in a vendor's library shows where it was.
    for finding in findings:
        if not as_json:
            if not found or finding.section != found[-1].section:
                say(finding.section, bold=True)
            status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
            click.echo(f"  {status}{printable(finding.name)}: {printable(finding.detail)}")
        found.append(finding)
    failures = sum(finding.status == "failed" for finding in found)
    if as_json:
        print_json({"ok": not failures, "findings": [finding._asdict() for finding in found]})
    else:
        say()
        say(f"{counted(failures, 'check')} failed." if failures else "Nothing is broken.", bold=True)
    if failures:
        raise click.exceptions.Exit(FAILED)
