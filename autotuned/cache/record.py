"""What a search found out about one key."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autotuned.cache.key import Key

UNLIMITED = 2**63 - 1


# Not frozen, which would be most of the cost of reading a record; treat it as if it were.
@dataclass(slots=True, unsafe_hash=True)
class Trial:
    """One candidate: checked and timed, or rejected with a reason."""

    name: str  # "family/detail", from which the family can build it again
    time_us: float = 0.0
    spread_us: float = 0.0
    host_us: float = 0.0
    workspace: int = 0
    rejected: str | None = None
    stock: bool = False  # PyTorch's own kernel, which only the drop-in can run
    vetted: bool = False  # it has also passed the checks that only a candidate which is to run gets

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]


@dataclass(frozen=True)
class Coverage:
    """How much a search looked at."""

    families: frozenset[str] = frozenset()
    workspace_limit: int = 0  # UNLIMITED when no candidate was left out for its workspace


@dataclass(frozen=True)
class Record:
    key: Key
    generation: int = 1
    coverage: Coverage = Coverage()
    trials: tuple[Trial, ...] = ()
    heuristic: str | None = None  # the candidate that runs where there is no record
    wins: int = 1  # searches in a row that the winner has won; 0 if the machine was too busy to trust the times
    search_seconds: float = 0.0
    artifacts: Mapping[str, bytes] = field(default_factory=dict)  # compiled code, already compressed
    removed: bool = False  # a tombstone, which outranks the record that it replaced


@dataclass(frozen=True)
class Stored:
    """All that the cache knows of one key."""

    record: Record | None = None  # None where there is a tombstone, too
    generation: int = 0  # of the record or its tombstone
    pin: str | None = None
    bans: frozenset[str] = frozenset()  # for this key or everywhere, suspensions included
