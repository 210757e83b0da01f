"""The LMDB file: opened by one process, grown as needed, and set aside when it is damaged."""

import contextlib
import faulthandler
import os
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from autotuned.base.errors import Error
from autotuned.cache.entry import Damaged, pack, unpack

FORMAT = 1
DATA_FILE = "data.mdb"
SET_ASIDE = "damaged-"  # how the names of such files begin
_TABLES = ("meta", "entries", "queue", "tombstones", "outbox", "seen", "usage")
_FIRST_MAP_BYTES = 16 << 20
_PAGE_BYTES = 2 << 20
_HEAP_RESERVE_BYTES = 128 << 20  # of a limited address space, for requests, threads and records that can't be written

DAMAGE = (
    lmdb.BadTxnError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.MapResizedError,
    lmdb.PageFullError,
    lmdb.PageNotFoundError,
    lmdb.PanicError,
    lmdb.VersionMismatchError,
)

Transaction = Any
T = TypeVar("T")


class WriteFailed(Error):
    """The disk or the address space took no more. The store is as it was."""


def identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def address_space_limit() -> str | None:
    """Words for `ulimit -v`, if it is set. LMDB maps its whole file, which counts towards that limit."""
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return None
    return (
        f"the daemon's address space is limited to {limit >> 20} MiB (ulimit -v), and the store must fit in it; "
        "stop the daemon, and run `autotuned-daemon start` under a higher limit"
    )


def _room_to_map(wanted: int) -> int:
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return wanted
    import psutil  # seldom needed, and it would slow every start

    spare = limit - psutil.Process().memory_info().vms - _HEAP_RESERVE_BYTES
    return min(wanted, max(spare, 0) >> 20 << 20)


class Database:
    """For one thread of the process that holds the directory's lock."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / DATA_FILE
        self.tables: dict[str, Any] = {}
        self._environment: Any = None
        # LMDB trusts its pages, so damage can kill the process. Its last words tell the next one.
        self._last_words = open(directory / "crash", "ab", buffering=0)  # noqa: SIM115
        faulthandler.enable(self._last_words, all_threads=False)
        if self._last_words.tell() and self.path.exists():
            self.set_aside()
            return
        try:
            self._open()
        except (*DAMAGE, Damaged):
            self.set_aside()

    def set_aside(self) -> None:
        """Begin a new file, and leave the old one to be salvaged."""
        self.close()
        name = f"{SET_ASIDE}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.mdb"
        self.note_to_salvage(Path("..", name))
        self.path.rename(self.path.parent.with_name(name))
        self._last_words.truncate(0)
        self._open()

    def note_to_salvage(self, source: Path) -> None:
        """As a link, which takes no room and is there even if the new file never comes to be."""
        self.path.with_name(f"salvage-{os.urandom(6).hex()}").symlink_to(source)

    def to_salvage(self) -> list[Path]:
        """Links, each to be removed once its file is salvaged."""
        return sorted(self.path.parent.glob("salvage-*"))

    def is_in_place(self) -> bool:
        return identity(self.path) == self._identity

    def read(self) -> Transaction:
        return self._environment.begin()

    def write(self, change: Callable[[Transaction], T]) -> T:
        """Commit durably. `change` may be run more than once."""
        try:
            while True:
                try:
                    with self._environment.begin(write=True) as transaction:
                        result = change(transaction)
                    break
                except lmdb.MapFullError:
                    mapped = self._environment.info()["map_size"]
                    if not (more := _room_to_map(mapped)):
                        raise WriteFailed(f"{self.path} can't grow: {address_space_limit()}") from None
                    self._environment.set_mapsize(mapped + more)
            # LMDB may leave its last pages unwritten, and then a short file would not prove damage.
            if self.is_in_place() and self.path.stat().st_size < self.size():
                os.truncate(self.path, self.size())
        except DAMAGE:
            raise
        except (lmdb.Error, OSError) as error:
            self._reopen_if_unusable()
            raise WriteFailed(f"can't write to {self.path} ({error}); is the disk full?") from None
        return result

    def count(self, transaction: Transaction, table: str) -> int:
        return int(transaction.stat(self.tables[table])["entries"])

    def items(
        self, transaction: Transaction, table: str, prefix: bytes = b"", after: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        cursor = transaction.cursor(self.tables[table])
        if cursor.set_range(max(prefix, after)):
            for name, value in cursor:
                if not name.startswith(prefix):
                    return
                if name != after:
                    yield name, value

    def page(self, table: str, after: bytes, prefix: bytes = b"") -> tuple[list[bytes], bytes | None]:
        """Values that fit one reply, and the name to go on after, if there may be more."""
        values, size = [], 0
        with self.read() as transaction:
            for name, value in self.items(transaction, table, prefix, after):
                values.append(value)
                size += len(value) + 256
                if size > _PAGE_BYTES:
                    return values, name
        return values, None

    def meta(self, name: str) -> Any:
        with self.read() as transaction, contextlib.suppress(Damaged):
            return unpack(transaction.get(name.encode(), pack(None), db=self.tables["meta"]))
        return None

    def set_meta(self, name: str, value: Any) -> None:
        if pack(value) != pack(self.meta(name)):
            self.write(lambda transaction: transaction.put(name.encode(), pack(value), db=self.tables["meta"]))

    def size(self) -> int:
        return int((self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"])

    def close(self) -> None:
        if self._environment:
            self._environment.close()
            self._environment = None

    def _reopen_if_unusable(self) -> None:
        """LMDB refuses all work after it fails to write a commit's last page or to map more, yet the file is sound."""
        try:
            self.read().abort()
        except lmdb.Error:
            if self.is_in_place():
                self.close()
                self._open()

    def _open(self) -> None:
        self.is_new = not self.path.exists()
        self._environment = lmdb.open(
            os.fsencode(self.path.parent),
            map_size=_FIRST_MAP_BYTES,
            max_dbs=64,
            mode=0o600,
            lock=False,
            readahead=False,
            lib_version=0,
        )
        self._identity = identity(self.path)
        if self.path.stat().st_size < self.size():
            raise Damaged("the file is cut short")
        self.tables = {"meta": self._environment.open_db(b"meta")}
        if (found := self.meta("format")) not in (None, FORMAT):
            raise Error(
                f"{self.path} has format {found}, and this release reads {FORMAT}; "
                "upgrade autotuned, or set AUTOTUNED_DIR to another directory"
            )
        self.tables = self.write(
            lambda transaction: {name: self._environment.open_db(name.encode(), txn=transaction) for name in _TABLES}
        )
        self.set_meta("format", FORMAT)
