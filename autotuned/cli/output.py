"""Results to stdout, remarks to stderr. Whatever is printed is plain text, never markup or an escape sequence."""

import json
import sys
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import click

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_MOST_ROWS_FITTED = 1000  # rich takes about a millisecond a row

json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def fail(text: str, status: int) -> NoReturn:
    note(f"Error: {text}")
    raise click.exceptions.Exit(status)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str] = ()) -> None:
    """Fitted to a terminal; in a pipe each row stays one line. Columns that are empty throughout are left out."""
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    header, *rows = ([printable(row[index]) for index in kept] for row in (header, *rows))
    if sys.stdout.isatty() and len(rows) <= _MOST_ROWS_FITTED:
        _print_fitted(header, rows, numeric)
        return
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    line = "  ".join(f"{{:{'>' if name in numeric else '<'}{n}}}" for name, n in zip(header, widths, strict=True))
    click.echo("\n".join(line.format(*row).rstrip() for row in (header, *rows)))


def _print_fitted(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        short = max(len(row[index]) for row in rows) <= 20
        table.add_column(name, justify="right" if name in numeric else "left", no_wrap=short, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    if abs(microseconds) < 1e3:
        return f"{microseconds:.1f} us"
    return f"{microseconds / 1e3:.2f} ms" if abs(microseconds) < 1e6 else f"{microseconds / 1e6:.2f} s"


def size(nbytes: int | None) -> str:
    if nbytes is None:
        return ""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{nbytes} B"


def ratio(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else ""
