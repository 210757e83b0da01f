"""The `autotuned-daemon` command."""

import dataclasses
import json
import logging
from typing import Any

import click

from autotuned.base.errors import ArgumentError, Error
from autotuned.base.version import __version__
from autotuned.cache import admin
from autotuned.cache.launch import DEFAULT_MAX_RECORDS, Options, spawn
from autotuned.cache.location import Location, check_remote, normal_remote, remote_name

from .service import LOG_FORMAT, serve


def _start(location: Location, options: Options) -> dict[str, Any]:
    if not (status := admin.status())["running"]:
        spawn(location, options)
        return admin.status()
    other_remote = location.remote and status["remote"] != remote_name(location.remote)
    other_bound = options.max_records not in (None, status["max_records"])
    if other_remote or other_bound or options.metrics_port not in (None, status["metrics_port"]):
        raise Error("a daemon is already running with other options; run `autotuned-daemon stop` first")
    return status


def _show(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(status))
        return
    click.echo(f"running, pid {status['pid']}" if status["running"] else "not running")
    for name in ("records", "clients", "store", "socket", "log", "remote", "remote_error", "metrics_port"):
        if status.get(name) is not None:
            click.echo(f"{name.replace('_', ' ') + ':':14}{click.format_filename(str(status[name]))}")
    for warning in status.get("warnings", ()):
        click.echo(f"warning: {click.format_filename(warning)}", err=True)


def _run(verb: str | None, remote: str | None, options: Options, as_json: bool) -> None:
    if verb == "stop":
        admin.stop()
    if verb in ("stop", "status"):
        _show(admin.status(), as_json)
        return
    location = admin.current_location(create=True)
    location = dataclasses.replace(location, remote=normal_remote(remote or None) or location.remote)
    check_remote(location.remote)
    if verb == "start":
        _show(_start(location, options), as_json)
        return
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    serve(location, options)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("verb", required=False, type=click.Choice(["start", "stop", "status"]))
@click.option(
    "--max-records",
    type=click.IntRange(1, 2**62),
    help=f"The store's bound. Default: {DEFAULT_MAX_RECORDS:,}, or the last one given if that is larger.",
)
@click.option("--remote", metavar="DIR|URL", help="A shared directory or a redis:// URL, instead of AUTOTUNED_REMOTE.")
@click.option("--metrics-port", type=click.IntRange(0, 65535), help="Serve Prometheus metrics; 0 takes a free port.")
@click.option("--metrics-host", default=Options.metrics_host, help="The address to serve them on.")
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
@click.version_option(__version__)
def main(verb: str | None, remote: str | None, as_json: bool, **options: Any) -> None:
    """Serve the store of AUTOTUNED_DIR: in the foreground, or with `start` in the background.

    Jobs start a daemon by themselves when there is none.
    """
    try:
        _run(verb, remote, Options(idle_exit_s=None, **options), as_json)
    except ArgumentError as error:
        raise click.UsageError(str(error)) from None
    except BrokenPipeError:
        raise  # as after `| head`, which click passes over in silence
    except (Error, OSError) as error:
        raise click.ClickException(str(error)) from None
