"""Convolutions in a table, one a row, as people type it or spreadsheets save it."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from autotuned.base.errors import ArgumentError
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem
from autotuned.workloads.convolutions import convolutions
from autotuned.workloads.lines import Lines
from autotuned.workloads.spellings import DIRECTION_NAMES, DTYPE_NAMES
from autotuned.workloads.workload import Workload

_DELIMITERS = ",;\t|"
_REQUIRED = ("n", "c", "w", "k", "s")
_KERNEL_COLUMNS = {"d": "t", "h": "r", "w": "s"}
_PER_AXIS = {"stride": 1, "pad": 0, "dilation": 1, "output_pad": 0}  # each one's default, which is its least value too
_COLUMNS = {
    *("name", "n", "c", "d", "h", "w", "k", "t", "r", "s"),
    *("groups", "dtype", "layout", "direction", "transposed", "bias"),
    *(name + axis for name in _PER_AXIS for axis in ("", "_d", "_h", "_w")),
}
_SYNONYMS = {"batch": "n", "g": "groups", "group": "groups"}
# Other tables' words for our columns; u and v are cuDNN's for the strides.
_FOREIGN_WORDS = {
    "stride": r"[hw]?strides?|^[uv]$",
    "pad": r"pads?",
    "dilation": r"dil|dilations?",
    "groups": r"groups|group_count",
    "dtype": r"dtype|data_?type",
}
_BOOLEANS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # but not a spreadsheet's error, such as #REF!
# Whole numbers as spreadsheets format them: 64.0, 64,00, 1,024 or 1 024. Only "1.000" and "1,000" can mean two.
_INTEGER = re.compile(r"(?!\d+[.,]000$)(?:([+-]?\d{1,18})|([1-9]\d{0,2}(?:[ ,.']\d{3}){1,5}))(?:[.,]00?)?")
_LIST = re.compile(r"[(\[]\s*(\d[\d\s,]*?),?\s*[)\]]|(\d+(?:x\d+)+)")  # (2, 1) as Python prints it, or 2x1


def recognises(head: Iterable[str]) -> bool:
    return any(map(_header_delimiter, head))


def refuse_partial_header(head: Iterable[str], lines: Lines) -> None:
    for number, line in enumerate(head, 1):
        for _, header in _readings(line):
            if len(_COLUMNS.intersection(header)) >= 4:
                lines.number, missing = number, ", ".join(column for column in _REQUIRED if column not in header)
                raise ArgumentError(f"the header has no column {missing}; a 2D convolution needs n,c,h,w,k,r,s")


def read(lines: Lines, workload: Workload) -> bool:
    """Whether there was any row."""
    stream = iter(lines)
    line, delimiter = next((line, delimiter) for line in stream if (delimiter := _header_delimiter(line)))
    header = _columns(line, delimiter)
    _check_header(header)
    workload.ignored_columns += [column for column in header if column and column not in _COLUMNS]
    found = False
    try:
        for raw in csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = [_clean(cell) for cell in raw]
            if not "".join(cells).strip("-=` ") or list(map(_column, cells)) == header:
                continue
            if _COMMENT.match(cells[0]):
                workload.skip("comment lines")
                continue
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                raise ArgumentError(f"the row has {len(cells)} cells and the header {len(header)}; make them agree")
            row = {column: cell for column, cell in zip(header, cells, strict=False) if cell}
            if row.get("name", "").lower() in ("total", "sum"):
                workload.skip("total rows")
                continue
            workload.add(_problems(row), row.get("name", ""))
            found = True
    except csv.Error as error:
        raise ArgumentError(f"{error}; check the row's quotes") from None
    return found


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _column(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", _clean(cell).strip('"# ').lower()).replace("padding", "pad")
    return _SYNONYMS.get(name, name)


def _columns(line: str, delimiter: str) -> list[str]:
    return [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _readings(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each delimiter, with the columns that it would make of `line`."""
    if len(line) <= csv.field_size_limit():
        yield from ((mark, _columns(line, mark)) for mark in _DELIMITERS)


def _header_delimiter(line: str) -> str | None:
    """What separates the cells, if `line` is a header."""
    return next((mark for mark, header in _readings(line) if set(_REQUIRED).issubset(header)), None)


def _check_header(header: Sequence[str]) -> None:
    for column in header:
        if column in _COLUMNS:
            if header.count(column) > 1:
                raise ArgumentError(f"the header has the column {column} twice; remove one")
        # Ignoring a misspelt column would tune other problems than were meant.
        elif meant := _meant_by(column, header):
            axes = f" ({meant}_h or {meant}_w for one axis)" * (meant in _PER_AXIS)
            raise ArgumentError(f"the column {column!r} is unknown; call it {meant}{axes}, or something unlike that")


def _meant_by(column: str, header: Sequence[str]) -> str | None:
    """The one of ours that an unknown column seems to be, unless the header has that too."""
    for ours, words in _FOREIGN_WORDS.items():
        absent = {ours, f"{ours}_h", f"{ours}_w"}.isdisjoint(header)
        if absent and re.search(rf"(?<![^\W_])(?:{words})(?![^\W_])", column):
            return ours
    return next((near for near in difflib.get_close_matches(column, _COLUMNS, 1, 0.8) if near not in header), None)


def _problems(row: dict[str, str]) -> list[ConvProblem]:
    rank = 3 if row.keys() & {"d", "t"} else 2 if row.keys() & {"h", "r"} else 1
    axes = "dhw"[-rank:]
    padding = row.get("pad", "").lower()
    if padding in ("same", "valid") and (rival := next((f"pad_{a}" for a in axes if f"pad_{a}" in row), None)):
        raise ArgumentError(f"pad is {padding} and {rival} is {row[rival]!r}; leave one of them empty")
    return convolutions(
        [_integer(row, column) for column in ("n", "c", *axes)],
        _integer(row, "k"),
        [_integer(row, _KERNEL_COLUMNS[axis]) for axis in axes],
        directions=_word(row, "direction", DIRECTION_NAMES, DIRECTIONS),
        groups=_integer(row, "groups") if "groups" in row else 1,
        transposed=_word(row, "transposed", _BOOLEANS, False),
        bias=_word(row, "bias", _BOOLEANS, False),
        stride=_per_axis(row, "stride", axes),
        padding=padding if padding in ("same", "valid") else _per_axis(row, "pad", axes),
        dilation=_per_axis(row, "dilation", axes),
        output_padding=_per_axis(row, "output_pad", axes),
        dtype=_word(row, "dtype", DTYPE_NAMES, "float32"),
        layout=row.get("layout", "NCHW"),
    )


def _per_axis(row: dict[str, str], name: str, axes: str) -> tuple[int, ...]:
    least = _PER_AXIS[name]
    if listed := _LIST.fullmatch(row.get(name, "")):
        if len(values := re.split(r"\s*[,x]\s*", listed[1] or listed[2])) != len(axes):
            raise ArgumentError(f"{name} is {row[name]!r}; give one number, or one for each of {', '.join(axes)}")
        row = {f"{name}_{axis}": value for axis, value in zip(axes, values, strict=True)} | row
    columns = [f"{name}_{axis}" if f"{name}_{axis}" in row else name for axis in axes]
    return tuple(_integer(row, column, least) if column in row else least for column in columns)


def _integer(row: dict[str, str], column: str, least: int = 1) -> int:
    if column not in row:
        raise ArgumentError(f"{column} is empty or missing; this row needs it")
    parts = _INTEGER.fullmatch(row[column])
    if not parts or (value := int(parts[1] or re.sub(r"\D", "", parts[2]))) < least:
        raise ArgumentError(f"{column} is {row[column]!r}; write a whole number in plain digits, at least {least}")
    return value


def _word(row: dict[str, str], column: str, meanings: dict[str, Any], default: Any) -> Any:
    if column not in row:
        return default
    if (word := row[column].lower().removeprefix("torch.")) not in meanings:
        raise ArgumentError(f"{column} is {row[column]!r}; use one of {', '.join(meanings)}")
    return meanings[word]
