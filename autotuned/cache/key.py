"""What a record is filed under: everything that can change which kernel is fastest or allowed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgpack

from autotuned.base.caching import cached_property

KEY_VERSION = 1
DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False)
class Key:
    group: str
    problem: Mapping[str, Any]  # values: None, bool, int, float, str, or tuples of those
    device: str  # the model, never the ordinal or the host
    library: str
    deterministic: bool = False
    alignment: int = 0  # bytes that plans may assume of every pointer; 0 for the element's own
    version: int = KEY_VERSION

    @cached_property
    def packed(self) -> bytes:
        fields = sorted(self.problem.items())
        parts = [self.version, self.group, fields, self.device, self.library, self.deterministic, self.alignment]
        packed: bytes = msgpack.packb(parts)
        return packed

    @cached_property
    def digest(self) -> bytes:
        return hashlib.blake2b(self.packed, digest_size=DIGEST_BYTES).digest()

    @property
    def id(self) -> str:
        """The short name that commands show and take."""
        return self.digest.hex()[:12]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self.packed == other.packed

    def __hash__(self) -> int:
        return hash(self.packed)
