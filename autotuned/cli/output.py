"""Results to stdout, remarks to stderr. Whatever is printed is plain text, never markup or an escape sequence."""

import json
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import click

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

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


def print_json_list(items: Iterable[str]) -> None:
    """Of items that are JSON already, one a line as they come, so that any number fit in memory."""
    sys.stdout.write("[")
    sys.stdout.writelines(",\n" * bool(index) + item for index, item in enumerate(items))
    sys.stdout.write("]")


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
