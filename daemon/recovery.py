"""Filling a new store from one that was damaged or can't be written."""

import asyncio
import contextlib
import logging
import os
import time
from pathlib import Path

from autotuned.cache.entry import batches, salvage
from autotuned.cache.location import Location

from .database import DATA_FILE, SET_ASIDE
from .store import Store

log = logging.getLogger("autotuned.daemon")

_NEWS_S = 600


def _is_ours(path: Path) -> bool:
    try:
        return path.stat().st_uid == os.geteuid()
    except OSError:
        return False


class Recovery:
    def __init__(self, store: Store, location: Location) -> None:
        self._store = store
        self._database = store.database
        self._task: asyncio.Task[None] | None = None
        self._set_aside: list[Path] = []
        self._damaged_at = 0.0
        read_only = location.usual_store / DATA_FILE
        is_stand_in = location.usual_store != location.store and not location.remote
        if is_stand_in and self._database.is_new and not self._database.to_salvage() and _is_ours(read_only):
            self._database.note_to_salvage(read_only)
        self._begin()

    @property
    def is_loading(self) -> bool:
        return self._task is not None and not self._task.done()

    def warnings(self) -> list[str]:
        paths = self._set_aside if time.monotonic() < self._damaged_at + _NEWS_S else ()
        return [f"the store was damaged, and is set aside as {path}; its whole records are kept" for path in paths]

    def start_over(self) -> None:
        self._database.set_aside()
        self._begin()

    def _begin(self) -> None:
        links = self._database.to_salvage()
        self._set_aside = [path for path in map(Path.resolve, links) if path.name.startswith(SET_ASIDE)]
        self._damaged_at = time.monotonic()
        for warning in self.warnings():
            log.warning("%s", warning)
        if self._task:
            self._task.cancel()
        if links:
            self._task = asyncio.create_task(self._salvage(links))

    async def _salvage(self, links: list[Path]) -> None:
        for link in links:
            with contextlib.suppress(OSError), open(link, "rb") as file:
                for batch in batches(salvage(file)):
                    if self._store.merge(batch).trouble:
                        return  # the next daemon goes on with it
                    await asyncio.sleep(0.001)
            log.info("salvaged %s; the store has %d records", link.resolve(), self._store.records())
            with contextlib.suppress(OSError):
                link.unlink()
