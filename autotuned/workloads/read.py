"""From the names on a command line to a workload. A file's content, not its name, says what it is."""

import shlex
from collections.abc import Iterable

from autotuned.base.errors import ArgumentError, Error
from autotuned.workloads import csv_reader, json_reader, miopen_reader
from autotuned.workloads.lines import Lines
from autotuned.workloads.models import MODELS
from autotuned.workloads.workload import Options, Workload


def read_workloads(sources: Iterable[str], options: Options | None = None, model_batch: int = 1) -> Workload:
    """Each source is a built-in model, a file, or "-" for standard input. Bad input is an ArgumentError."""
    workload = Workload(options or Options())
    for source in sources:
        if source in MODELS:
            MODELS[source](workload, model_batch)
            continue
        if source.endswith(".py"):
            raise ArgumentError(f"{source} is a script; tune it with `autotuned tune -- python {shlex.quote(source)}`")
        name, file = ("<stdin>", 0) if source == "-" else (source, source)
        try:
            with open(file, encoding="utf-8-sig", errors="replace", closefd=source != "-") as stream:
                _read_file(name, Lines(stream), workload)
        except OSError as error:
            raise ArgumentError(
                f"{name}: {error.strerror}; give a file, - for standard input, or one of {', '.join(MODELS)}. "
                "For any other model, name a script that runs it: `autotuned tune -- python train.py`"
            ) from None
    return workload


def _read_file(name: str, lines: Lines, workload: Workload) -> None:
    head = lines.head()
    if "\0" in "".join(head)[:100]:
        raise ArgumentError(f"{name} is not UTF-8 text (UTF-16, a workbook or an archive?); save it as UTF-8 or CSV")
    try:
        if json_reader.recognises(head):
            found = json_reader.read(lines, workload)
        elif csv_reader.recognises(head):
            found = csv_reader.read(lines, workload)
        else:
            found = miopen_reader.read(lines, workload)
            if not found:  # only now, since a log may speak of "n, c, h, w" too
                csv_reader.refuse_partial_header(head, lines)
    except Error as error:
        raise ArgumentError(f"{name}:{lines.number}: {error}") from None
    if not found:
        raise ArgumentError(
            f"{name} holds no problems; it needs rows under a CSV header such as n,c,h,w,k,r,s, "
            "MIOpenDriver commands, or problems in JSON"
        )
