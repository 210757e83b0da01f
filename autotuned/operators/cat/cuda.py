"""Concatenation by the elementwise operator's kernels."""

from collections.abc import Iterator

from autotuned.base.errors import BackendError
from autotuned.core.families import Families, build_named, heuristics_of, posed, serving
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.sequence import Place, PlanSequence
from autotuned.devices.cuda.device import CudaDevice
from autotuned.operators import elementwise
from autotuned.operators.cat.problem import CatProblem

_PREFERENCES = ("first", "second")


def families(device: CudaDevice) -> Families:
    return [CopiesFamily(elementwise.OPERATOR.families(device))]


class CopiesFamily(Family[CatProblem]):
    """A candidate gives every tensor its likeliest kernel, or every tensor its second."""

    name = "copies.v1"
    kind = CatProblem

    def __init__(self, families: Families) -> None:
        self._families = families

    def _can_compute(self, computation: CatProblem) -> bool:
        return all(serving(self._families, copy) for _, copy in computation.pieces)

    def candidates(self, task: Task[CatProblem]) -> Iterator[Candidate]:
        first, second = (self._chosen(task, detail) for detail in _PREFERENCES)
        for detail, chosen in zip(_PREFERENCES, [first] if first == second else [first, second], strict=False):
            yield Candidate(detail, any(candidate.compiles for candidate in chosen))

    def build(self, task: Task[CatProblem], detail: str, artifacts: Artifacts) -> Plan:
        cat, sequence = task.computation, PlanSequence()
        if detail not in _PREFERENCES:
            raise BackendError(f"{self.name} has no kernel {detail!r}")
        for slot, ((start, copy), candidate) in enumerate(zip(cat.pieces, self._chosen(task, detail), strict=True)):
            plan = build_named(self._families, posed(task, copy), candidate.detail, artifacts)
            sequence.add(plan, Place(slot), Place(len(cat.inputs), cat.offset_bytes(start)))
        return sequence

    def _chosen(self, task: Task[CatProblem], detail: str) -> list[Candidate]:
        offers = [list(heuristics_of(self._families, posed(task, copy))) for _, copy in task.computation.pieces]
        return [candidates[min(_PREFERENCES.index(detail), len(candidates) - 1)] for candidates in offers]
