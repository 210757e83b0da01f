"""A rewrite as a list of steps, of which one is searched."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.backends.sequence import Place, PlanSequence
from autotuned.errors import BackendError
from autotuned.ops.convolution import Convolution
from autotuned.ops.dtypes import ITEMSIZE
from autotuned.ops.problem import Computation
from autotuned.ops.rearrange import Total
from autotuned.rewrites import inner
from autotuned.rewrites.packing import Packing

_Step = tuple[Computation, tuple[Place | None, ...]]


class Recipe:
    """Steps before a core, the core, and steps after it. Those after it are added from the last. It is built once."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._sequence = PlanSequence()
        self._before: list[_Step] = []
        self._after: list[_Step] = []

    def packed(self, packing: Packing, original: Place) -> Place:
        """Where the core finds an input."""
        if packing.is_identity:
            return original
        place = self._temporary(packing.size)
        self._before.append((packing.pack(), (original, place)))
        return place

    def unpacked(self, packing: Packing, result: Place) -> Place:
        """Where to write what is unpacked to `result`."""
        if packing.is_identity:
            return result
        result = self.summed(packing.repeats, math.prod(packing.shape), result)
        place = self._temporary(packing.size)
        self._after.insert(0, (packing.unpack(), (place, result)))
        return place

    def summed(self, parts: int, size: int, result: Place) -> Place:
        """Where to write the parts that add up to `result`."""
        if parts == 1:
            return result
        place = self._temporary(parts * size)
        self._after.insert(0, (Total(parts, size, size, self._dtype), (place, result)))
        return place

    def around(self, core: Computation, *places: Place | None) -> "Recipe":
        self.core, self._core_places = core, places
        return self

    @property
    def workspace(self) -> int:
        return self._sequence.workspace

    @property
    def steps(self) -> list[Computation]:
        """All but the core."""
        return [step for step, _ in (*self._before, *self._after)]

    def build(self, task: Task, core: Plan, artifacts: Artifacts) -> Plan:
        def built(steps: list[_Step]) -> list[tuple[Plan, tuple[Place | None, ...]]]:
            return [(inner.build_first_guess(inner.posed(task, step), artifacts), places) for step, places in steps]

        if not self.steps and all(place in (None, Place(slot)) for slot, place in enumerate(self._core_places)):
            return core
        for plan, places in [*built(self._before), (core, self._core_places), *built(self._after)]:
            self._sequence.add(plan, *places)
        return self._sequence

    def _temporary(self, size: int) -> Place:
        return self._sequence.temporary(size * ITEMSIZE[self._dtype])


class Rewrite(Family):
    """A candidate's detail is "form/the core's candidate". Rewrites lose as well as win, so none is a guess."""

    most = 4  # of one family's candidates for each form's core

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families

    @abstractmethod
    def forms(self, conv: Convolution) -> Iterable[str]:
        """Those that may win, judging by the shapes alone."""

    @abstractmethod
    def recipe(self, conv: Convolution, form: str) -> Recipe | None:
        """None where the form can't compute `conv`."""

    def suits(self, task: Task) -> bool:
        """Whether the rewrite can gain anything on this device."""
        return True

    def candidates(self, task: Task) -> Iterator[Candidate]:
        for form, recipe in self._offered(task):
            steps = [inner.first_guess(inner.posed(task, step)) for step in recipe.steps]
            if all(steps):
                compiles = any(step and step.compiles for step in steps)
                for core in inner.likeliest(self._families, inner.posed(task, recipe.core), self.most):
                    yield dataclasses.replace(core, detail=f"{form}/{core.detail}", compiles=compiles or core.compiles)

    def least_workspace(self, task: Task) -> int:
        """What the copies of its most modest form take."""
        return min((recipe.workspace for _, recipe in self._offered(task)), default=0)

    def guesses(self, task: Task) -> Iterable[Candidate]:
        return ()

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        conv, (form, _, name) = task.computation, detail.partition("/")
        if not isinstance(conv, Convolution) or not (recipe := self.recipe(conv, form)):
            raise BackendError(f"{self.name} has no form {form!r} of {conv}")
        core = inner.build_named(self._families, inner.posed(task, recipe.core), name, artifacts)
        return recipe.build(task, core, artifacts)

    def _offered(self, task: Task) -> Iterator[tuple[str, Recipe]]:
        conv = task.computation
        if isinstance(conv, Convolution) and self.suits(task):
            for form in dict.fromkeys(self.forms(conv)):
                if recipe := self.recipe(conv, form):
                    yield form, recipe
