"""What the daemon needs of a place where nodes share entries, and how one is opened."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable
from urllib.parse import unquote

from autotuned.base.errors import Error
from autotuned.cache.entry import Entry
from autotuned.cache.location import check_remote, is_url
from autotuned.cache.patience import within

from .directory_remote import DirectoryRemote

HUNG_S = 5.0  # longer than the Redis client's timeout, whose own error says more


class Remote(Protocol):
    """Every call may block or raise. One thread pulls while another pushes."""

    def progress(self) -> Any:
        """How far this node has read, in the form that the constructor takes to go on from there."""

    def probe(self) -> None:
        """Raise if it can't be reached. Changes nothing."""

    def warnings(self) -> list[str]:
        """What is wrong with it, though it works."""

    def lost_data(self) -> bool:
        """Whether it was emptied or rolled back since this node last used it. If so, reading starts over."""

    def pull(self) -> Iterator[list[Entry]]:
        """What has come since the last pull that was followed to its end."""

    def push(self, entries: Sequence[Entry]) -> None:
        """Merge them in."""


@runtime_checkable
class SharesLeases(Protocol):
    def claim(self, digest: bytes) -> tuple[bool, list[Entry]]:
        """Whether this node now holds the key's lease, and the key's record and pin as of then."""

    def renew(self, digests: Collection[bytes]) -> None: ...

    def release(self, digest: bytes, entries: Sequence[Entry]) -> None:
        """Publish `entries`, so that the next holder finds them, and end the lease."""


def open_remote(remote: str, progress: Any) -> Remote:
    check_remote(remote)
    if not is_url(remote):
        return DirectoryRemote(remote, progress)
    try:
        from .redis_remote import RedisRemote
    except ImportError:
        raise Error("it needs redis-py: pip install 'autotuned[redis]'") from None
    try:
        return RedisRemote(remote, progress)
    except (ValueError, TypeError):  # whose message may quote a part of the password
        raise Error("the URL is malformed; percent-encode any / ? # or @ in its password") from None


def without_passwords(text: str, remote: str) -> str:
    for secret in re.findall(r"(?<=://).*(?=@)|(?<=password=)[^&]+", remote):
        for part in filter(None, re.split("[:/?#@]", secret)):
            text = re.sub(rf"(?<!\w)({re.escape(part)}|{re.escape(unquote(part))})(?!\w)", "***", text, flags=re.I)
    return text


def fault_of(remote: str) -> str | None:
    """Why a daemon could not use `remote` now, if there is a reason."""
    try:
        within(HUNG_S, open_remote(remote, None).probe, "it")
    except Exception as error:
        return without_passwords(str(error), remote)
    return None
