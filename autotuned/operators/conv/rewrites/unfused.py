"""A convolution with an epilogue, as the plain one and then a pass over its result."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND, SIDE_INPUT, Epilogue, Finish
from autotuned.core.families import Families, build_first, build_named, first_heuristic, heuristics_of, posed, serving
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.sequence import Place, PlanSequence
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites import inner

_MOST_A_FAMILY = 16


class Unfused(Family[Convolution]):
    """A candidate's detail is the plain convolution's candidate."""

    name = "unfused.v1"
    kind = Convolution

    def __init__(self, families: Families) -> None:
        self._families = families

    def _can_compute(self, conv: Convolution) -> bool:
        return bool(conv.epilogue)

    def candidates(self, task: Task[Convolution]) -> Iterator[Candidate]:
        def leading(plain: Task[Convolution]) -> Iterator[Candidate]:
            for family in serving(self._families, plain.computation):
                yield from inner.leading(family, plain, _MOST_A_FAMILY)

        return _followed_by_finish(task, leading)

    def heuristics(self, task: Task[Convolution]) -> Iterator[Candidate]:
        return _followed_by_finish(task, lambda plain: heuristics_of(self._families, plain))

    def build(self, task: Task[Convolution], detail: str, artifacts: Artifacts) -> Plan:
        plain, finish = _halves(task)
        sequence = PlanSequence()
        product = build_named(self._families, plain, detail, artifacts)
        sequence.add(product, Place(FIRST), Place(SECOND), Place(OUT), None, None)
        sequence.add(
            build_first(task.device.passes, finish, artifacts), None, None, Place(OUT), Place(BIAS), Place(SIDE_INPUT)
        )
        return sequence


def _halves(task: Task[Convolution]) -> tuple[Task[Convolution], Task[Finish]]:
    conv = task.computation
    finish = Finish(conv.y if conv.direction == "forward" else conv.x, conv.dtype, conv.channels_last, conv.epilogue)
    return posed(task, dataclasses.replace(conv, epilogue=Epilogue())), posed(task, finish)


def _followed_by_finish(
    task: Task[Convolution], offer: Callable[[Task[Convolution]], Iterable[Candidate]]
) -> Iterator[Candidate]:
    plain, epilogue = _halves(task)
    if finish := first_heuristic(task.device.passes, epilogue):
        for candidate in offer(plain):
            yield dataclasses.replace(candidate, compiles=candidate.compiles or finish.compiles)
