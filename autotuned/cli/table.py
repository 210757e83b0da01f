"""Columns of plain text. Rich's tables take a millisecond a row, and break long names over lines."""

import functools
import itertools
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence

import click

from autotuned.cli.output import printable

_GAP = "  "
_INDENT = "    "
_PAGE_ROWS = 1000


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = (), fold: str = ""
) -> None:
    """In a narrow terminal, the column `fold` begins a second line; in a pipe, never.

    A sequence of rows is printed without its empty columns. Other rows are printed as they come, and columns widen.
    """
    if isinstance(rows, Sequence):
        pages: Iterator[Sequence[Sequence[str]]] = iter([rows])
        shown = [place for place in range(len(header)) if any(row[place] for row in rows)]
    else:
        pages = iter(functools.partial(_next_page, iter(rows)), [])
        shown = list(range(len(header)))
    widths = dict.fromkeys(shown, 0)

    def columns_of(page: Sequence[Sequence[str]]) -> Iterator[list[str]]:
        for place in shown:
            cells = [printable(row[place]) for row in page]
            own = list(map(_width, cells))
            widest = widths[place] = max(widths[place], *own)
            pad = str.rjust if header[place] in numeric else str.ljust
            yield [pad(cell, widest - width + len(cell)) for cell, width in zip(cells, own, strict=True)]

    columns = list(columns_of([header, *next(pages, ())]))
    is_folded = fold and sys.stdout.isatty() and max(map(len, _lines(columns))) > shutil.get_terminal_size().columns
    first = sum(place < header.index(fold) for place in shown) if is_folded else 0
    heading, *lines = _lines(columns, first)
    click.secho(heading, bold=True)
    click.echo("\n".join(lines))
    for page in pages:
        click.echo("\n".join(_lines(list(columns_of(page)), first)))


def _next_page(rows: Iterator[Sequence[str]]) -> list[Sequence[str]]:
    return list(itertools.islice(rows, _PAGE_ROWS))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _lines(columns: list[list[str]], fold_at: int = 0) -> list[str]:
    if not fold_at:
        return [_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    halves = _lines(columns[:fold_at]), _lines(columns[fold_at:])
    return [f"{upper}\n{_INDENT}{lower}" for upper, lower in zip(*halves, strict=True)]
