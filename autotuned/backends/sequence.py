"""Plans made of other plans."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotuned.backends.plan import Artifacts, Plan, aligned
from autotuned.ops.problem import Scalars

_WORKSPACE = -2
_NULL = -1


@dataclass(frozen=True)
class Place:
    """A byte offset into one of the sequence's operands, or into its workspace."""

    slot: int
    offset: int = 0

    def __add__(self, nbytes: int) -> "Place":
        return Place(self.slot, self.offset + nbytes)


class PlanSequence:
    """Runs plans one after another. They share the workspace that lies past the temporaries."""

    def __init__(self) -> None:
        self.workspace = 0
        self._temporary_bytes = 0
        self._inner_bytes = 0
        self._steps: list[tuple[Plan, list[tuple[int, int]]]] = []

    def temporary(self, nbytes: int) -> Place:
        place = Place(_WORKSPACE, self._temporary_bytes)
        self._temporary_bytes += aligned(nbytes)
        self.workspace = self._temporary_bytes + self._inner_bytes
        return place

    def add(self, plan: Plan, *places: Place | None) -> None:
        """Append `plan`, with a place for each of its pointers."""
        self._steps.append((plan, [(place.slot, place.offset) if place else (_NULL, 0) for place in places]))
        self._inner_bytes = max(self._inner_bytes, plan.workspace)
        self.workspace = self._temporary_bytes + self._inner_bytes

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        bases = (*pointers, workspace, 0)
        inner = workspace + self._temporary_bytes
        for plan, places in self._steps:
            plan.run([bases[slot] + offset for slot, offset in places], inner, stream, scalars)

    def artifacts(self) -> Artifacts:
        return {name: code for plan, _ in self._steps for name, code in plan.artifacts().items()}
