"""Who is searching which key and timing on which device, and which candidates are suspected of killing them."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autotuned.cache.entry import pack, unpack

SUSPENSION_S = 3600
_DEATHS_TO_SUSPEND = 2

Name = bytes | str  # a key's digest, or a device's identity


class Holder(NamedTuple):
    token: bytes
    pid: int  # 0 where it can't be seen from here


@dataclass
class _Lease:
    holder: Holder
    expires: float
    connected: bool = True


def _has_exited(pid: int) -> bool:
    import psutil  # seldom needed, and it would slow every start

    try:
        return pid > 0 and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


class Leases:
    """Kept in a file too, so that a daemon's restart lets no second process onto a device that is being timed."""

    def __init__(self, path: Path, lease_s: float) -> None:
        self._path = path
        self._lease_s = lease_s
        self._leases: dict[Name, _Lease] = {}
        self._deaths: dict[bytes, dict[str, list[float]]] = {}  # by digest and candidate, on the wall clock
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._restore()

    def held(self) -> list[Name]:
        return [name for name, lease in self._leases.items() if self._is_live(lease)]

    def holds(self, name: Name, holder: Holder) -> bool:
        return name in self._leases and self._leases[name].holder.token == holder.token

    def claim(self, name: Name, holder: Holder) -> bool:
        self.renew(holder)
        if self.holds(name, holder):
            return True
        if name in self._leases and self._is_live(self._leases[name]):
            return False
        self._leases[name] = _Lease(holder, time.monotonic() + self._lease_s)
        self._save()
        return True

    def renew(self, holder: Holder) -> None:
        for name in self.of(holder):
            self._leases[name] = _Lease(holder, time.monotonic() + self._lease_s)

    def of(self, holder: Holder) -> list[Name]:
        return [name for name, lease in self._leases.items() if lease.holder.token == holder.token]

    def release(self, name: Name, holder: Holder) -> bool:
        if held := self.holds(name, holder):
            del self._leases[name]
            self._save()
        return held

    def disconnect(self, holder: Holder) -> None:
        """The holder means to come back: its leases last until they run out or it is seen to have exited."""
        for name in self.of(holder):
            self._leases[name].connected = False

    def blame(self, digest: bytes, candidate: str) -> bool:
        """Note that a process died while it tried `candidate`. Whether that suspends it."""
        self._deaths.setdefault(digest, {}).setdefault(candidate, []).append(time.time())
        self._save()
        return candidate in self.suspended(digest)

    def suspended(self, digest: bytes) -> list[str]:
        return [name for name, deaths in self._deaths.get(digest, {}).items() if len(deaths) >= _DEATHS_TO_SUSPEND]

    def pardon(self, digest: bytes, candidate: str) -> bool:
        """Forget a candidate's deaths. Whether it was suspended."""
        suspended = candidate in self.suspended(digest)
        if self._deaths.get(digest, {}).pop(candidate, None):
            if not self._deaths[digest]:
                del self._deaths[digest]
            self._save()
        return suspended

    def expire(self) -> set[bytes]:
        """Forget what is over. Returns the digests of keys for which a suspension ended."""
        for name in [name for name, lease in self._leases.items() if not lease.connected and not self._is_live(lease)]:
            self.release(name, self._leases[name].holder)
        long_ago = time.time() - SUSPENSION_S
        over = [(digest, name) for digest, name, deaths in self._each_suspect() if deaths[-1] < long_ago]
        return {digest for digest, name in over if self.pardon(digest, name)}

    def _each_suspect(self) -> Iterable[tuple[bytes, str, list[float]]]:
        return [(digest, *suspect) for digest, suspects in self._deaths.items() for suspect in suspects.items()]

    def _is_live(self, lease: _Lease) -> bool:
        return lease.expires > time.monotonic() and (lease.connected or not _has_exited(lease.holder.pid))

    def _save(self) -> None:
        leases = [(name, *lease.holder) for name, lease in self._leases.items()]
        # Overwritten in place, and never synced: a torn or lost file costs a search at most.
        with contextlib.suppress(OSError), open(self._path, "r+b" if self._path.exists() else "wb") as file:
            file.write(pack((leases, self._each_suspect())))
            file.truncate()

    def _restore(self) -> None:
        leases, suspects = unpack(self._path.read_bytes())
        age = time.time() - self._path.stat().st_mtime
        for name, token, pid in leases:
            if age < (SUSPENSION_S if pid else self._lease_s):
                self._leases[name] = _Lease(Holder(token, int(pid)), time.monotonic() + self._lease_s, connected=False)
        for digest, candidate, (*earlier, last) in suspects:
            self._deaths.setdefault(digest, {})[str(candidate)] = [*earlier, float(last)]
