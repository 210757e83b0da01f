"""Problems of any operator by their fields, as the commands' `--json` prints them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from autotuned.base.errors import ArgumentError, Error
from autotuned.operators.registry import OPERATORS
from autotuned.workloads.lines import Lines
from autotuned.workloads.workload import Workload

LARGEST_TEXT = 128 << 20
# Comments and Markdown's fences are recognised only so that the error can name them.
_START = re.compile(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*("|//)')
_VALUE = re.compile(r"\S")


def recognises(head: Sequence[str]) -> bool:
    text = "".join(head)
    # Logs may be JSON too.
    return bool(_START.match(text) and re.search(r'"(problems?|group|input|dtype)"\s*:', text))


def read(lines: Lines, workload: Workload) -> bool:
    """Whether there was any entry."""
    found = False
    for value in _values(lines):
        entries = value.get("problems", value) if isinstance(value, dict) else value
        if not isinstance(entries, list):
            _add(entries, workload)
            found = True
            continue
        for number, entry in enumerate(entries, 1):
            try:
                _add(entry, workload)
            except Error as error:
                raise ArgumentError(f"entry {number}: {error}") from None
            found = True
    return found


def _values(lines: Lines) -> Iterator[Any]:
    """One JSON value after another, on a line each or not, with `lines.number` at the start of each."""
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > LARGEST_TEXT:
            raise ArgumentError(f"the JSON passes the limit of {LARGEST_TEXT >> 20} MiB; split it")
    text, decoder = "".join(parts), json.JSONDecoder(parse_float=_number)
    lines.number, start, end = 1, 0, 0
    while following := _VALUE.search(text, end):
        lines.number += text.count("\n", start, following.start())
        start = following.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            lines.number = getattr(error, "lineno", lines.number)
            raise ArgumentError(f"this is not valid JSON ({error}); it allows no comments or trailing commas") from None
        yield value


def _number(text: str) -> float:
    """pandas and spreadsheets write a size of 64 as 64.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _add(entry: Any, workload: Workload) -> None:
    fields = entry.get("problem", entry) if isinstance(entry, dict) else None
    if not isinstance(fields, dict):
        raise ArgumentError("a problem is an object of fields, as `autotuned ls --json` prints them")
    group = entry.pop("group", None) or _group_of(fields)
    if not isinstance(group, str) or group not in OPERATORS:
        alike = [name for name in OPERATORS if name.startswith(f"aten::{group}")]
        hint = f" (the operator's group is {alike[0]})" if alike else ""
        workload.skip(f"problems of tunable functions{hint}")
        return
    try:
        problem = OPERATORS[group].problem(**fields)
    except TypeError as error:
        raise ArgumentError(str(error).replace(".__init__()", "")) from None
    if any(operand and not operand.size for operand in problem.operands):
        workload.skip("problems with an empty tensor")
    else:
        workload.add([problem])


def _group_of(fields: dict[str, Any]) -> str:
    if isinstance(fields.get("weight"), list):
        return "conv"
    return "batch_norm" if "input" in fields else "matmul"
