"""Filling and reading the store of this process's AUTOTUNED_DIR."""

import contextlib
import resource
import tempfile
from pathlib import Path

from autotuned.cache import admin, codec, snapshot
from autotuned.cache.entry import merge


def write_snapshot(path, records=(), entries=()):
    winners = merge([*map(codec.encode_record, records), *entries])
    snapshot.write(path, [winners[address] for address in sorted(winners)])
    return path


def fill(records):
    with tempfile.TemporaryDirectory() as scratch, admin.Admin() as cache:
        return cache.import_([write_snapshot(Path(scratch, "records"), records)])


def stored_records():
    with admin.Admin() as cache:
        return {stored.record.key: stored.record for stored in cache.records()}


def by_key(records):
    return {record.key: record for record in records}


def exported():
    with tempfile.TemporaryDirectory() as scratch, admin.Admin() as cache:
        cache.export(path := Path(scratch, "all"))
        return path.read_bytes()


@contextlib.contextmanager
def disk_refusing_writes():
    pid = admin.status()["pid"]
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
