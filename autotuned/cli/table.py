"""Columns of plain text. Rich's tables take a millisecond a row, and break long names over lines."""

import shutil
import sys
from collections.abc import Collection, Sequence

import click

from autotuned.cli.output import printable

_GAP = "  "
_INDENT = "    "


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str] = (), fold: str = ""
) -> None:
    """Empty columns are left out. In a narrow terminal, the column `fold` begins a second line; in a pipe, never."""
    columns = {
        name: _padded([name, *map(printable, cells)], right=name in numeric)
        for name, *cells in zip(header, *rows, strict=False)
        if any(cells)
    }
    lines = _joined(list(columns.values()))
    if fold and sys.stdout.isatty() and max(map(len, lines)) > shutil.get_terminal_size().columns:
        first = sum(name in columns for name in header[: header.index(fold)])
        halves = _joined(list(columns.values())[:first]), _joined(list(columns.values())[first:])
        lines = [f"{upper}\n{_INDENT}{lower}" for upper, lower in zip(*halves, strict=True)]
    click.secho(lines[0], bold=True)
    click.echo("\n".join(lines[1:]))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(cells: list[str], right: bool) -> list[str]:
    widths = list(map(_width, cells))
    widest = max(widths)
    blanks = (" " * (widest - width) for width in widths)
    return [blank + cell if right else cell + blank for cell, blank in zip(cells, blanks, strict=True)]


def _joined(columns: list[list[str]]) -> list[str]:
    return [_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]
