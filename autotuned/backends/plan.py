"""The contract between those who offer kernels (backends, rewrites, a framework) and those who search and run them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from autotuned.cache.record import UNLIMITED
from autotuned.control.policy import TuningPolicy
from autotuned.errors import BackendError
from autotuned.ops.layout import ceil_div
from autotuned.ops.problem import Computation, Scalars

if TYPE_CHECKING:
    from autotuned.backends.device import Device

Artifacts = Mapping[str, bytes]
WORKSPACE_ALIGNMENT = 256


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

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        """Launch on `stream` without waiting or allocating; raise BackendError on failure.

        `pointers` follow the computation's operands, with 0 for an absent one. Every output element gets written.
        """

    def artifacts(self) -> Artifacts:
        """What building had to compile, under names that are unique to its content; mostly nothing."""


@dataclass(frozen=True)
class Task:
    """A computation on a device, and what its plans must keep to."""

    computation: Computation
    device: "Device"
    deterministic: bool = False
    workspace_limit: int = UNLIMITED  # a hint: the search enforces it
    policy: TuningPolicy = TuningPolicy.NONE  # for vendors that tune too
    exhaustive: bool = False  # the user asked for all that a vendor can try, however long it takes
    may_measure: bool = True  # false while a graph is being captured


@dataclass(frozen=True)
class Candidate:
    detail: str  # stable across processes, never a position in a list; the full name is "family/detail"
    compiles: bool = False  # building it takes a compiler's time
    last_resort: bool = False  # so slow that it is built and timed only when no other candidate fits and passes
    suspect: bool = False  # of a kind that has been seen to be wrong, so it is checked even as a guess


class Family(ABC):
    """A source of candidates."""

    name: str  # no "/" in it; ends in a version, as "patches.v1" does, unless the key's library covers that
    framework = False  # the framework's own kernel: the drop-in calls it directly

    @abstractmethod
    def candidates(self, task: Task) -> Iterable[Candidate]:
        """The likeliest first, and none where the family does not apply or can't win. It may measure."""

    def guesses(self, task: Task) -> Iterable[Candidate]:
        """What may run unmeasured and unchecked until a winner is known, the best first. It must not measure."""
        return self.candidates(task)

    @abstractmethod
    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        """The plan of a candidate, perhaps another process's; raise BackendError if there is none.

        It compiles nothing that `artifacts` holds, lists no candidates, and may be called on several threads at once.
        """
