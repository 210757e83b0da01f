"""Plans made of other plans."""

from dataclasses import dataclass

from autotuned._native import sequence
from autotuned.base.caching import cached_property
from autotuned.core.plan import Artifacts, Plan, Run, aligned

_WORKSPACE, _ABSENT = -2, -1  # as in sequence.pyx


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
        self._stages: list[tuple[Plan, list[tuple[int, int]]]] = []

    def temporary(self, nbytes: int) -> Place:
        place = Place(_WORKSPACE, self._temporary_bytes)
        self._temporary_bytes += aligned(nbytes)
        self.workspace = self._temporary_bytes + self._inner_bytes
        return place

    def add(self, plan: Plan, *places: Place | None) -> None:
        """Append `plan`, with a place for each of its pointers."""
        self._stages.append((plan, [(place.slot, place.offset) if place else (_ABSENT, 0) for place in places]))
        self._inner_bytes = max(self._inner_bytes, plan.workspace)
        self.workspace = self._temporary_bytes + self._inner_bytes

    @cached_property
    def run(self) -> Run:
        """Nothing may be added once this has been asked for."""
        return sequence.Sequence([(plan.run, places) for plan, places in self._stages], self._temporary_bytes).run

    def artifacts(self) -> Artifacts:
        return {name: code for plan, _ in self._stages for name, code in plan.artifacts().items()}
