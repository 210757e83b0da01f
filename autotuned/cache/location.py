"""Where this user's store, socket and remote are."""

import hashlib
import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, Error

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|cifs|smb\w*|lustre|gpfs|beegfs|ceph|glusterfs|wekafs|panfs|pvfs2|afs|dvs|gfs2|ocfs2|virtiofs"
    r"|fuse(\.(?!fuse-overlayfs).*)?"
)
_LEAST_FREE_BYTES = 1 << 19


@dataclass(frozen=True)
class Location:
    directory: Path  # as configured
    live: Path  # private and on local disk; inside `directory` where that can be
    remote: str | None

    @property
    def socket(self) -> Path:
        return self.live / "daemon.sock"

    @property
    def store(self) -> Path:
        return self.live / "store"

    @property
    def log(self) -> Path:
        return self.live / "daemon.log"

    @property
    def usual_store(self) -> Path:
        """Where the store would be if `directory` could be used."""
        return _usual_live(self.directory) / self.store.name


def default_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return _absolute(os.path.join(base if os.path.isabs(base) else "~/.cache", "autotuned"))


def configured_directory() -> Path:
    """Touches no file, so it can't hang on a dead mount."""
    return _absolute(named) if (named := settings.get("AUTOTUNED_DIR")) else default_directory()


def _absolute(path: str) -> Path:
    directory = os.path.expanduser(path)
    # Without a home, a path that not even root can create sends the store to a temporary directory.
    return Path(os.devnull, directory) if directory.startswith("~") else Path(os.path.abspath(directory))


def is_url(remote: str) -> bool:
    return "://" in remote


def remote_name(remote: str | None) -> str | None:
    """A remote as it may be shown: without user, password or options."""
    if remote is None or not is_url(remote):
        return remote
    scheme, _, rest = remote.partition("://")
    return f"{scheme}://{re.sub('password=[^&]*', '', rest).rpartition('@')[2].partition('?')[0]}"


def normal_remote(remote: str | None) -> str | None:
    """With a directory's path made absolute, as the daemon runs elsewhere."""
    return remote if remote is None or is_url(remote) else os.path.abspath(os.path.expanduser(remote))


def check_remote(remote: str | None) -> None:
    if remote and is_url(remote) and not remote.startswith(("redis://", "rediss://")):
        raise ArgumentError(f"the remote is {remote_name(remote)}; use a directory, or a redis:// or rediss:// URL")


def file_system_type(path: Path) -> str:
    import psutil  # slow to import, and a job with a frozen snapshot never gets here

    real = Path(os.path.realpath(path))
    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[str(folder)] for folder in (real, *real.parents) if str(folder) in mounts), "")


def _is_networked(path: Path) -> bool:
    return bool(_NETWORK_FILE_SYSTEMS.fullmatch(file_system_type(path)))


def _usual_live(directory: Path) -> Path:
    return directory / f"uid-{os.geteuid()}"


def _is_usable(live: Path, create: bool) -> bool:
    """Whether `live` is this user's own and writable, or could be made so."""
    try:
        if not os.path.lexists(live):
            parent = next(folder for folder in live.parents if os.path.lexists(folder))
            if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK, effective_ids=True):
                return False
            room = shutil.disk_usage(parent)
            if room.total and room.free < _LEAST_FREE_BYTES:
                return False
            if not create:
                return True
            live.parent.mkdir(0o700, parents=True, exist_ok=True)
            live.mkdir(0o700, exist_ok=True)
        found = live.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            return False
        if create and found.st_mode & 0o077:
            live.chmod(0o700)
        return os.access(live, os.W_OK | os.X_OK, effective_ids=True)
    except OSError:
        return False


def locate(directory: Path, remote: str | None, *, create: bool) -> Location:
    """The store goes to a temporary directory when `directory` is networked, read-only, full or another user's."""
    if _is_networked(directory):
        remote = remote or str(directory)
    elif _is_usable(_usual_live(directory), create):
        return Location(directory, _usual_live(directory), remote)
    name = f"autotuned-{os.geteuid()}-{hashlib.blake2b(os.fsencode(directory), digest_size=6).hexdigest()}"
    for base in (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        live = Path(base, name)
        if live.is_absolute() and not _is_networked(live) and _is_usable(live, create):
            return Location(directory, live, remote)
    raise Error(f"neither {directory} nor a temporary directory can hold the store; set AUTOTUNED_DIR to local disk")
