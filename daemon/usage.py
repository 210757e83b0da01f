"""Each process's counts per step and group, with bounded history."""

import contextlib
import math
import operator
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from autotuned.cache.details import DETAILS, read_details
from autotuned.cache.entry import Damaged, checksum, pack, unpack
from autotuned.cache.job import kept_name
from autotuned.cache.usage import Counts

from .database import Database, Transaction

FIRST_STEPS = 100
LATEST_STEPS = 400
MAX_PROCESSES = 2000
MAX_GROUPS = 64
OTHER_GROUPS = "(other)"
_MAX_SERIES = 1000
_IDLE_S = 60
_ZEROS = (0,) * 6


class Process(NamedTuple):
    token: bytes
    job: str
    rank: int
    started: float


def _add(table: dict[Any, Counts], name: Any, counts: Counts) -> None:
    table[name] = tuple(map(operator.add, table.get(name, _ZEROS), counts))


def _is_counts(counts: Any) -> bool:
    return (
        type(counts) is tuple
        and len(counts) == len(_ZEROS)
        and all(type(count) in (int, float) and math.isfinite(count) and abs(count) < 2**40 for count in counts)
    )


def _decode(row: bytes | None) -> dict[str, Any] | None:
    with contextlib.suppress(Damaged):
        if row and checksum(row[16:]) == row[:16]:
            return dict(unpack(row[16:]))
    return None


class UsageLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._active: dict[bytes, dict[str, Any]] = {}
        self._dirty: set[bytes] = set()
        self.series: dict[tuple[str, str], Counts] = {}  # by job and group since the start, for the metrics

    def add(self, process: Process, number: int, step: int | None, rows: Mapping[Any, Any]) -> None:
        """Count a process's report, unless it is one that was sent again."""
        name = int(process.started * 1000).to_bytes(8) + process.token
        history = self._active.get(name) or self._activate(name, process)
        if number <= history["reports"]:
            return
        groups: dict[str, Counts] = {}
        for group, counts in rows.items():
            if type(group) is str and _is_counts(counts):
                group = kept_name(group)
                group = group if group in history["totals"] or len(history["totals"]) < MAX_GROUPS else OTHER_GROUPS
                _add(groups, group, counts)
                _add(history["totals"], group, counts)
                _add(self.series, (history["job"], group), counts)
        while len(self.series) > _MAX_SERIES:
            del self.series[next(iter(self.series))]
        if step is not None:
            history["steps"].append((step, groups))
            if len(history["steps"]) > FIRST_STEPS + LATEST_STEPS:
                del history["steps"][FIRST_STEPS]
        history.update(reports=number, updated=time.time())
        if details := read_details(rows.get(DETAILS)):
            history["details"] = tuple(details)
        if history["totals"] or details:
            self._dirty.add(name)

    def flush(self) -> None:
        try:
            if self._dirty:
                self._database.write(self._write)
                self._dirty.clear()
        finally:
            for name in [name for name, history in self._active.items() if history["updated"] < time.time() - _IDLE_S]:
                del self._active[name]
                self._dirty.discard(name)

    def page(self, after: bytes) -> tuple[list[dict[str, Any]], bytes | None]:
        rows, last = self._database.page("usage", after)
        return list(filter(None, map(_decode, rows))), last

    def _activate(self, name: bytes, process: Process) -> dict[str, Any]:
        with self._database.read() as transaction:
            history = _decode(transaction.get(name, db=self._database.tables["usage"]))
        history = self._active[name] = history or {
            "job": kept_name(process.job),
            "rank": process.rank,
            "started": process.started,
            "updated": time.time(),
            "reports": 0,
            "totals": {},
            "steps": (),
        }
        history["steps"] = list(history["steps"])
        return history

    def _write(self, transaction: Transaction) -> None:
        table = self._database.tables["usage"]
        for name in self._dirty:
            row = pack(self._active[name])
            transaction.put(name, checksum(row) + row, db=table)
        if (excess := self._database.count(transaction, "usage") - MAX_PROCESSES) > 0:
            oldest_first = transaction.cursor(table).iternext(values=False)
            for name in [name for name in oldest_first if name not in self._active][:excess]:
                transaction.delete(name, db=table)
