"""The `autotuned` command. Each subcommand imports NumPy, rich or a backend only when it gets to need them."""

import io
import sys
from typing import Any

import click

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, ArgumentTypeError, Error
from autotuned.base.version import __version__
from autotuned.cli import bench, doctor, explain, ls, overrides, snapshots, stats, tune
from autotuned.cli.output import BAD_INPUT, FAILED, INTERRUPTED, fail


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ArgumentError, ArgumentTypeError) as error:
            fail(str(error), BAD_INPUT)
        except BrokenPipeError:
            raise  # as after `| head`, which click passes over in silence
        except (Error, OSError) as error:
            fail(str(error), FAILED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[
        *(bench.bench, tune.tune, stats.stats, ls.ls, explain.explain),
        *(overrides.pin, overrides.unpin, overrides.ban, overrides.unban, overrides.rm),
        *(snapshots.export, snapshots.import_, snapshots.diff, doctor.doctor),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Start with `autotuned doctor`, then `autotuned bench -- python train.py`.",
)
@click.version_option(__version__, prog_name="autotuned")
@click.pass_context
def main(context: click.Context) -> None:
    """Search once for the fastest kernels, and share the winners with every process."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack the bars' blocks, or a name's letters
    if context.invoked_subcommand != "doctor":  # which reports bad settings among its findings
        settings.check_environment()
