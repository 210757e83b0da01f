"""Snapshot files: entries in the order of their addresses, between a header and a seal over them all."""

import bisect
import contextlib
import hashlib
import os
import re
import stat
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

from autotuned.base.errors import ArgumentError
from autotuned.cache import codec
from autotuned.cache.entry import HEADER, Damaged, Entry, blob_size, intact, parse
from autotuned.cache.record import Stored

FORMAT = 1
_MAGIC = b"autotuned snapshot\n"
_VERSION = struct.Struct(">I")
_END = b"END\n"

FilePath = str | os.PathLike[str]


class DamagedSnapshot(ArgumentError):
    """A file that began as a snapshot, and was cut short or changed."""


def write(path: FilePath, entries: Iterable[Entry]) -> int:
    """Replace `path` at once and durably, or not at all. `entries` ascend by address. Returns the count of records."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ArgumentError(f"{path} is not a regular file; name a file to write the snapshot to")
    draft = target.with_name(f".{os.urandom(8).hex()}.draft")
    seal = hashlib.blake2b(digest_size=16)
    records = 0
    try:
        with open(draft, "xb") as file:
            file.write(_MAGIC + _VERSION.pack(FORMAT))
            for entry in entries:
                file.write(entry.blob)
                seal.update(entry.checksum)
                records += codec.is_record(entry)
            file.write(_END + seal.digest())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    directory = os.open(target.parent, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some network file systems can't sync a directory
        os.fsync(directory)
    os.close(directory)
    return records


def is_draft(name: str) -> bool:
    """Whether `write` made a file of this name, which stays behind if it is killed."""
    return bool(re.fullmatch(r"\.[0-9a-f]{16}\.draft", name))


def open_file(path: FilePath) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
        raise ArgumentError(f"{path} is not a regular file; name one that `autotuned export` wrote")
    return open(path, "rb")


def read(file: BinaryIO) -> Iterator[Entry]:
    """Each entry is checked as it comes, and the file as a whole after the last."""
    file.seek(0)
    header = file.read(len(_MAGIC) + _VERSION.size)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise ArgumentError(
            f"{file.name} is not a snapshot, or something compressed it or converted its line ends; "
            "name a file exactly as `autotuned export` wrote it"
        )
    try:
        if len(header) < len(_MAGIC) + _VERSION.size:
            raise Damaged("it is cut short")
        if (version := _VERSION.unpack_from(header, len(_MAGIC))[0]) != FORMAT:
            raise ArgumentError(f"{file.name} has format {version}, and this release reads {FORMAT}; upgrade autotuned")
        seal = hashlib.blake2b(digest_size=16)
        previous = b""
        while len(start := file.read(HEADER.size)) == HEADER.size:
            size = blob_size(start)
            if len(blob := start + file.read(size - HEADER.size)) < size:
                raise Damaged("it is cut short")
            entry = parse(blob)
            if entry.address <= previous:
                raise Damaged("its entries are out of order")
            previous = entry.address
            seal.update(entry.checksum)
            yield entry
        if start != _END + seal.digest():
            raise Damaged("it is cut short, or entries are missing")
    except Damaged as damage:
        raise DamagedSnapshot(f"{file.name} is damaged: {damage}; copy or export it again") from None


class Snapshot:
    """A file that was checked whole on opening, else ArgumentError. Only its index is held in memory."""

    def __init__(self, path: FilePath, on_entry: Callable[[Entry], None] = lambda entry: None) -> None:
        self._addresses: list[bytes] = []
        self._offsets = array("Q", [len(_MAGIC) + _VERSION.size])
        try:
            with contextlib.ExitStack() as on_failure:
                self._file = on_failure.enter_context(open_file(os.path.expanduser(path)))
                for entry in read(self._file):
                    on_entry(entry)
                    self._addresses.append(entry.address)
                    self._offsets.append(self._offsets[-1] + len(entry.blob))
                on_failure.pop_all()
        except OSError as error:
            raise ArgumentError(f"can't read the snapshot {path}: {error.strerror}") from None

    def entries(self, prefix: bytes = b"") -> Iterator[Entry]:
        return intact(self._blobs(prefix))

    def entries_of(self, digest: bytes) -> list[Entry]:
        return [entry for prefix in codec.prefixes(digest) for entry in self.entries(prefix)]

    def count(self) -> int:
        """Of the entries, nearly all of which are records."""
        return len(self._addresses)

    def records(self, prefix: bytes = b"", words: Iterable[str] = ()) -> Iterator[Stored]:
        """Those whose digests begin with `prefix` and that mention `words`: by id, and with their pins and bans."""
        overrides = [*self.entries(codec.OVERRIDE + prefix), *self.entries(codec.OVERRIDE + codec.EVERYWHERE)]
        return codec.assemble_all(codec.mentioning(self._blobs(codec.RECORD + prefix), words), overrides)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _blobs(self, prefix: bytes) -> Iterator[bytes]:
        index = bisect.bisect_left(self._addresses, prefix)
        while index < len(self._addresses) and self._addresses[index].startswith(prefix):
            start, end = self._offsets[index : index + 2]
            yield os.pread(self._file.fileno(), end - start, start)  # no file position for forks to share
            index += 1
