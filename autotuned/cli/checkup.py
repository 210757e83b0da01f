"""What `autotuned doctor` finds on this machine. It starts no daemon and creates no file."""

import difflib
import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.base.version import __version__
from autotuned.cache import admin
from autotuned.cache.location import check_remote, remote_name
from autotuned.cache.snapshot import Snapshot
from autotuned.cli.output import counted, size
from autotuned.daemon.remote import fault_of  # type: ignore[import-not-found]
from autotuned.devices import registry

_PLATFORMS = {"cuda": "NVIDIA GPU", "rocm": "AMD GPU", "cpu": "CPU"}
_OPTIONAL_PACKAGES = {
    "torch": "only the PyTorch drop-in needs it",
    "matplotlib": "for `autotuned stats --plot`, install autotuned[plot]",
    "redis": "for a redis:// remote, install autotuned[redis]",
    "prometheus-client": "for the daemon's --metrics-port, install autotuned[metrics]",
}
_LITTLE_ROOM = 100 << 20
_LEAST_LIKENESS = 0.8  # of a variable's name to one of ours, for it to count as misspelt


class Finding(NamedTuple):
    section: str
    name: str
    status: Literal["ok", "absent", "warning", "failed"]
    detail: str  # with the cure, unless it is "ok"


def examine() -> Iterator[Finding]:
    yield from _packages()
    yield from _settings()
    for name in registry.PLATFORMS:
        yield from _devices(name)
    try:
        yield from _cache(admin.status())
    except Error as error:
        yield Finding("Cache", "daemon", "failed", str(error))
    yield from _snapshot()


def _packages() -> Iterator[Finding]:
    yield Finding("Packages", "autotuned", "ok", f"{__version__}, on Python {platform.python_version()}")
    for name, cure in _OPTIONAL_PACKAGES.items():
        try:
            yield Finding("Packages", name, "ok", metadata.version(name))
        except metadata.PackageNotFoundError:
            yield Finding("Packages", name, "absent", cure)


def _settings() -> Iterator[Finding]:
    for name in settings.SETTINGS:
        try:
            settings.get(name)
        except Error as error:
            settings.update({name: None})  # so that the other checks can go on
            yield Finding("Settings", name, "failed", str(error))
            continue
        if value := os.environ.get(name):
            yield Finding("Settings", name, "ok", str(remote_name(value)))
    yield from _misspelt_settings()
    if "FLAGS_use_autotune" not in os.environ:
        cure = "PyTorch scripts run untouched, and our operators search nothing; set it to 1"
        yield Finding("Settings", "FLAGS_use_autotune", "absent", cure)


def _misspelt_settings() -> Iterator[Finding]:
    known = {name.upper(): name for name in settings.SETTINGS}
    for name in sorted(os.environ.keys() - settings.SETTINGS.keys()):
        if close := difflib.get_close_matches(name.upper(), known, 1, _LEAST_LIKENESS):
            yield Finding("Settings", name, "warning", f"autotuned does not read it; did you mean {known[close[0]]}?")
        elif name.upper().startswith("AUTOTUNED_"):
            yield Finding("Settings", name, "warning", "autotuned has no such setting")


def _devices(kind: str) -> Iterator[Finding]:
    section = _PLATFORMS[kind]
    try:
        count = registry.device_count(kind)
    except Error as error:
        asked_for = kind == "rocm" and settings.get("AUTOTUNED_HIP_LIBRARY")
        yield Finding(section, "driver", "failed" if asked_for else "absent", str(error))
        return
    if not count:
        yield Finding(section, "devices", "absent", "the driver shows none; check the *_VISIBLE_DEVICES variables")
    libraries: dict[str, str] = {}
    for name in ["cpu"] if kind == "cpu" else [f"{kind}:{ordinal}" for ordinal in range(count)]:
        try:
            device = registry.get_device(name)
            libraries |= device.describe()
            yield Finding(section, name, "ok", device.model)
        except Error as error:
            yield Finding(section, name, "failed", str(error))
    for name, detail in libraries.items():
        is_missing = detail.startswith("missing") or "could not be loaded" in detail
        yield Finding(section, name, "warning" if is_missing else "ok", detail)


def _cache(status: dict[str, Any]) -> Iterator[Finding]:
    store = Path(status["store"])
    if status["running"]:
        yield Finding("Cache", "daemon", "ok", f"pid {status['pid']}, version {status['version']}, {status['socket']}")
        contents = f"{counted(status['records'], 'record')}, {size(status['store_bytes'])}"
        yield Finding("Cache", "store", "ok", f"{store}, {contents}")
    else:
        cure = "not running; jobs and commands start it, and so does `autotuned-daemon start`"
        yield Finding("Cache", "daemon", "absent", cure)
        made = store.exists()
        yield Finding("Cache", "store", "ok" if made else "absent", f"{store}{'' if made else ' is made on first use'}")
    if not store.is_relative_to(status["directory"]) and status["remote"] != status["directory"]:
        cause = f"{status['directory']} is networked, read-only, full or another user's, so the store is temporary"
        yield Finding("Cache", "directory", "warning", f"{cause}; set AUTOTUNED_DIR to keep it")
    if (free := shutil.disk_usage(next(filter(Path.exists, store.parents))).free) < _LITTLE_ROOM:
        yield Finding("Cache", "disk", "warning", f"only {size(free)} is free; make room, or set AUTOTUNED_DIR")
    for warning in status.get("warnings", ()):
        yield Finding("Cache", "daemon", "warning", warning)
    yield _remote(status)


def _remote(status: dict[str, Any]) -> Finding:
    try:
        check_remote(settings.get("AUTOTUNED_REMOTE"))
    except Error as error:
        return Finding("Cache", "remote", "failed", str(error))
    wanted = remote_name(address := admin.current_location(create=False).remote)
    if wanted and wanted != status["remote"]:
        cure = "run `autotuned-daemon stop`, and the next one takes AUTOTUNED_REMOTE"
        return Finding("Cache", "remote", "warning", f"the daemon uses {status['remote']}, not {wanted}; {cure}")
    # Tried from here too, since there may be no daemon, or one that has yet to notice.
    if fault := status.get("remote_error") or (address and fault_of(address)):
        return Finding("Cache", "remote", "failed", f"{status['remote']}: {fault}")
    if not status["remote"]:
        return Finding("Cache", "remote", "absent", "to share records between machines, set AUTOTUNED_REMOTE")
    return Finding("Cache", "remote", "ok", status["remote"])


def _snapshot() -> Iterator[Finding]:
    if path := settings.get("AUTOTUNED_SNAPSHOT"):
        try:
            with Snapshot(path) as snapshot:
                records = sum(1 for _ in snapshot.records())
            yield Finding("Cache", "snapshot", "ok", f"{path}, {counted(records, 'record')}")
        except Error as error:
            yield Finding("Cache", "snapshot", "failed", str(error))
