"""The contract between those who offer kernels and those who search and run them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from autotuned.base.errors import BackendError
from autotuned.base.layout import ceil_div
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import UNLIMITED
from autotuned.core.problem import Computation, Scalars

if TYPE_CHECKING:
    from autotuned.core.device import Device

Artifacts = Mapping[str, bytes]  # compiled code by name, compressed
Run = Callable[[Sequence[int], int, int, Scalars], None]
WORKSPACE_ALIGNMENT = 256

Kind = TypeVar("Kind", bound=Computation)


def aligned(nbytes: int) -> int:
    """The room that `nbytes` take in a workspace, so that what follows them is aligned too."""
    return ceil_div(nbytes, WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT


def unpack_artifact(packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed)
    except zlib.error as error:
        raise BackendError(f"the stored code is damaged ({error})") from None


class Plan(Protocol):
    """A sequence of launches with one workspace. Any thread may run it, so it locks whatever is not thread-safe."""

    @property
    def workspace(self) -> int:
        """Bytes of scratch memory, which arrives aligned and uninitialised."""

    @property
    def run(self) -> Run:
        """Takes (pointers, workspace, stream, scalars), and launches without waiting or allocating.

        The pointers follow the computation's operands, with 0 for an absent one. Every output element gets written.
        A failure raises BackendError. Where this is a native plan's method, the hook runs it without the GIL.
        """

    def artifacts(self) -> Artifacts:
        """The code that it runs which was compiled at run time. A vendor's ready-made kernel has none."""


@dataclass(frozen=True)
class Task(Generic[Kind]):
    """A computation on a device, and the rules that its plans must keep to."""

    computation: Kind
    device: "Device"
    deterministic: bool = False
    workspace_limit: int = UNLIMITED  # a hint for the family; the search enforces it
    policy: TuningPolicy = TuningPolicy.NONE  # for vendors whose libraries tune too
    exhaustive: bool = False  # the user asked for all that a vendor can try, however long it takes
    may_measure: bool = True  # false while a graph is being captured


@dataclass(frozen=True)
class Candidate:
    detail: str  # the same in every process, so never a position in a list; the full name is "family/detail"
    compiles: bool = False  # building it takes a compiler's time
    last_resort: bool = False  # so slow that it is built and timed only when no other candidate fits and passes
    suspect: bool = False  # of a kind that has been seen to be wrong, so it is checked even where nothing is searched


class Family(ABC, Generic[Kind]):
    """A source of candidates for one kind of computation. It is asked only about those that it serves."""

    name: str  # no "/" in it; ends in a version, as "patches.v1" does, unless the key's library covers that
    kind: type[Kind]
    stock = False  # whether this is PyTorch's own kernel, which the drop-in calls directly

    def serves(self, computation: Computation) -> bool:
        """A record is complete once it covers the families that serve its problem."""
        return isinstance(computation, self.kind) and self._can_compute(computation)

    def _can_compute(self, computation: Kind) -> bool:
        return True

    @abstractmethod
    def candidates(self, task: Task[Kind]) -> Iterable[Candidate]:
        """The likeliest first, and none where the family can't win. It may run kernels to find out."""

    def heuristics(self, task: Task[Kind]) -> Iterable[Candidate]:
        """What may run untimed and unchecked until a winner is known, the best first. It must not run any kernel."""
        return self.candidates(task)

    def beats_stock(self, computation: Kind) -> bool:
        """Whether its first heuristic is known to beat PyTorch's kernel, where nothing that was timed may decide."""
        return False

    @abstractmethod
    def build(self, task: Task[Kind], detail: str, artifacts: Artifacts) -> Plan:
        """The plan of a candidate, perhaps one that another process listed; raise BackendError if there is none.

        It compiles nothing that `artifacts` holds, lists no candidates, and may be called on several threads at once.
        """
