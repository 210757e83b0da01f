"""A convolution with an epilogue, as the plain one and then a pass over its result."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.backends.sequence import Place, PlanSequence
from autotuned.errors import BackendError
from autotuned.ops.convolution import BIAS, FIRST, OUT, SECOND, SIDE_INPUT, Convolution, Epilogue
from autotuned.ops.finish import Finish
from autotuned.rewrites import inner

_MOST_A_FAMILY = 16


class Unfused(Family):
    """A candidate's detail is the plain convolution's candidate."""

    name = "unfused.v1"

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families

    def candidates(self, task: Task) -> Iterator[Candidate]:
        def leading(plain: Task) -> Iterator[Candidate]:
            for family in self._families:
                yield from inner.leading(family, plain, _MOST_A_FAMILY)

        return _followed_by_finish(task, leading)

    def guesses(self, task: Task) -> Iterator[Candidate]:
        return _followed_by_finish(task, lambda plain: inner.guessed(self._families, plain))

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if not (halves := _halves(task)):
            raise BackendError("only a convolution with an epilogue has an unfused form")
        plain, finish = halves
        sequence = PlanSequence()
        product = inner.build_named(self._families, plain, detail, artifacts)
        sequence.add(product, Place(FIRST), Place(SECOND), Place(OUT), None, None)
        sequence.add(inner.build_first_guess(finish, artifacts), None, None, Place(OUT), Place(BIAS), Place(SIDE_INPUT))
        return sequence


def _halves(task: Task) -> tuple[Task, Task] | None:
    conv = task.computation
    if not isinstance(conv, Convolution) or not conv.epilogue:
        return None
    finish = Finish(conv.y if conv.direction == "forward" else conv.x, conv.dtype, conv.channels_last, conv.epilogue)
    return inner.posed(task, dataclasses.replace(conv, epilogue=Epilogue())), inner.posed(task, finish)


def _followed_by_finish(task: Task, offer: Callable[[Task], Iterable[Candidate]]) -> Iterator[Candidate]:
    if (halves := _halves(task)) and (finish := inner.first_guess(halves[1])):
        for candidate in offer(halves[0]):
            yield dataclasses.replace(candidate, compiles=candidate.compiles or finish.compiles)
