"""A remote on shared storage: immutable snapshot files under random names, and no locks."""

import contextlib
import heapq
import itertools
import logging
import os
import random
import stat
import time
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from autotuned.base.errors import ArgumentError
from autotuned.cache import snapshot
from autotuned.cache.entry import Entry, batches, merge, salvage

log = logging.getLogger("autotuned.daemon")

_SNAPSHOT = ".snapshot"
_ORIGIN = ".origin"  # an empty file that stays for ever: when it is gone, so are the snapshots
_CROWDED_FILES = (32, 64)  # each node draws its own threshold, so that they don't all compact at once
_SPARED_LARGEST = 4
_MOST_INPUTS = 256
_SETTLED_S = 60  # until then, a file that looks damaged may be one that somebody is copying in
_ABANDONED_S = 24 * 3600
_RETRY_S = 5

_address = attrgetter("address")


class DirectoryRemote:
    def __init__(self, path: str, progress: Any) -> None:
        self._path = Path(path)
        self._origin: str | None = progress[0] if progress else None
        self._read: set[str] = set(progress[1] if progress else ())
        self._retry_at: dict[str, float] = {}
        self._passed_over: dict[str, str] = {}  # why, by name
        self._unremovable: set[str] = set()

    def progress(self) -> Any:
        return self._origin, sorted(self._read)

    def probe(self) -> None:
        self._names()

    def warnings(self) -> list[str]:
        if not (reasons := list(self._passed_over.values())):
            return []
        return [f"some files of the remote {self._path} can't be read: {len(reasons)} in all, such as {reasons[0]}"]

    def lost_data(self) -> bool:
        if (origin := self._origin) is None or origin in self._names():
            return False
        self._origin, self._read = None, set()
        return True

    def pull(self) -> Iterator[list[Entry]]:
        vanished = True
        while vanished:  # into a compacted file, which the next listing has
            vanished = False
            names = self._names()
            self._adopt_origin(names)
            self._read &= names
            self._passed_over = {name: why for name, why in self._passed_over.items() if name in names}
            for name in sorted(names - self._read):
                if name.endswith(_SNAPSHOT) and self._retry_at.get(name, 0) < time.monotonic():
                    try:
                        yield from self._pull_file(name)
                    except (OSError, ArgumentError) as error:
                        if os.path.lexists(self._path / name):
                            self._pass_over(name, error)
                        vanished |= name not in self._names()

    def push(self, entries: Sequence[Entry]) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        self._adopt_origin(names := self._names())
        if self._origin is None:
            (origin := self._new_file(_ORIGIN)).touch()
            self._origin = origin.name
        snapshot.write(path := self._new_file(_SNAPSHOT), sorted(entries, key=_address))
        self._read.add(path.name)
        try:
            if len(names) >= (crowd := random.randint(*_CROWDED_FILES)):
                self._compact(self._removable(names, path.stat().st_uid), crowd)
        except (OSError, ArgumentError) as error:
            log.info("left %s uncompacted: %s", self._path, error)

    def _names(self) -> set[str]:
        try:
            return set(os.listdir(self._path))
        except FileNotFoundError:
            return set()

    def _new_file(self, suffix: str) -> Path:
        return self._path / (os.urandom(12).hex() + suffix)

    def _adopt_origin(self, names: set[str]) -> None:
        if self._origin is None:
            self._origin = min((name for name in names if name.endswith(_ORIGIN)), default=None)

    def _pull_file(self, name: str) -> Iterator[list[Entry]]:
        with snapshot.open_file(self._path / name) as file:
            try:
                yield from batches(snapshot.read(file))
            except snapshot.DamagedSnapshot:
                # Each entry has its own checksum, so the whole ones are worth having.
                yield from batches(salvage(file))
                raise
        self._read.add(name)
        self._passed_over.pop(name, None)

    def _pass_over(self, name: str, error: Exception) -> None:
        if name not in self._retry_at:
            log.warning("passing over a file of the remote: %s", error)
        damaged = isinstance(error, snapshot.DamagedSnapshot)
        self._retry_at[name] = time.monotonic() + (_RETRY_S if damaged else _SETTLED_S)
        if not damaged:
            self._passed_over[name] = str(error)
        with contextlib.suppress(OSError):
            if damaged and _age(path := self._path / name) > _SETTLED_S:
                log.warning("set aside %s", path.rename(path.with_suffix(".damaged")))

    def _removable(self, names: set[str], our_uid: int) -> set[str]:
        """Merging a file that must stay would only copy it. In a sticky directory, each user merges their own."""
        self._unremovable &= names
        names = names - self._unremovable
        if not self._path.stat().st_mode & stat.S_ISVTX:
            return names
        return {name for name in names if _owner(self._path / name) == our_uid}

    def _compact(self, names: set[str], crowd: int) -> None:
        """A file is removed only once one that holds all of it is durable, so rivals cost space but lose nothing."""
        if len(sound := [self._path / name for name in names & self._read]) < crowd:
            return
        inputs = sorted(sound, key=os.path.getsize)[:-_SPARED_LARGEST][:_MOST_INPUTS]
        with contextlib.ExitStack() as stack:
            sources = [snapshot.read(stack.enter_context(snapshot.open_file(path))) for path in inputs]
            rivals = itertools.groupby(heapq.merge(*sources, key=_address), _address)
            snapshot.write(output := self._new_file(_SNAPSHOT), (merge(group)[address] for address, group in rivals))
        self._read.add(output.name)
        drafts = (self._path / name for name in names if snapshot.is_draft(name))
        for path in (*inputs, *(draft for draft in drafts if draft.exists() and _age(draft) > _ABANDONED_S)):
            try:
                path.unlink(missing_ok=True)
            except PermissionError:
                self._unremovable.add(path.name)


def _owner(path: Path) -> int | None:
    try:
        return path.lstat().st_uid
    except FileNotFoundError:  # another node has just merged it
        return None


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
