"""What the daemon needs of a place where nodes share entries."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from autotuned.cache.entry import Entry


class Remote(Protocol):
    """Every call may block or raise. One thread pulls while another pushes."""

    def progress(self) -> Any:
        """How far this node has read, in the form that the constructor takes to go on from there."""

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
