"""A rewrite as a searched kernel, its core, with copies and sums before and after it."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.families import Families, build_first, build_named, first_heuristic, posed
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.problem import Computation
from autotuned.core.rearrange import Total
from autotuned.core.sequence import Place, PlanSequence
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites import inner
from autotuned.operators.conv.rewrites.packing import Packing
from autotuned.operators.conv.rewrites.repair import FLAGS, Notice, Repair

_Pass = tuple[Computation, tuple[Place | None, ...]]


class Recipe:
    """The passes before a core, the core, and the passes after it, which are added last first. It is built once."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._sequence = PlanSequence()
        self._before: list[_Pass] = []
        self._after: list[_Pass] = []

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

    def repaired(self, conv: Convolution) -> None:
        """Add the passes of repair.py. It must come first, so that they are outermost."""
        first, _, out = (operand.size if operand else 0 for operand in conv.operands[:3])
        flags = self._sequence.temporary(FLAGS * ITEMSIZE["float32"])
        self._after.append((Repair(conv), (Place(FIRST), Place(SECOND), Place(OUT), flags)))
        # A weight gradient has data in both operands, and a small result.
        if first < out and conv.direction != "backward_weight":
            self._before.append((Notice(first, conv.dtype), (Place(FIRST), flags)))
        else:
            self._after.insert(0, (Notice(out, conv.dtype), (Place(OUT), flags)))

    def around(self, core: Computation, *places: Place | None) -> "Recipe":
        self.core, self._core_places = core, places
        return self

    @property
    def workspace(self) -> int:
        return self._sequence.workspace

    @property
    def passes(self) -> list[Computation]:
        """All but the core."""
        return [each for each, _ in (*self._before, *self._after)]

    def build(self, families: Families, task: Task[Convolution], core: Plan, artifacts: Artifacts) -> Plan:
        def built(passes: list[_Pass]) -> list[tuple[Plan, tuple[Place | None, ...]]]:
            return [(build_first(families, posed(task, each), artifacts), places) for each, places in passes]

        if not self.passes and all(place in (None, Place(slot)) for slot, place in enumerate(self._core_places)):
            return core
        for plan, places in [*built(self._before), (core, self._core_places), *built(self._after)]:
            self._sequence.add(plan, *places)
        return self._sequence

    def _temporary(self, size: int) -> Place:
        return self._sequence.temporary(size * ITEMSIZE[self._dtype])


class Rewrite(Family[Convolution]):
    """A candidate's detail is "form/the core's candidate". Rewrites lose as well as win, so none runs untimed."""

    kind = Convolution
    most = 4  # of one family's candidates for each form's core

    def __init__(self, families: Families) -> None:
        self._families = families

    @abstractmethod
    def forms(self, conv: Convolution) -> Iterable[str]:
        """Those that may win, judging by the shapes alone."""

    @abstractmethod
    def recipe(self, conv: Convolution, form: str) -> Recipe | None:
        """None where the form can't compute `conv`."""

    def suits(self, task: Task[Convolution]) -> bool:
        """Whether the rewrite can gain anything on this device."""
        return True

    def candidates(self, task: Task[Convolution]) -> Iterator[Candidate]:
        for form, recipe in self._offered(task):
            passes = [first_heuristic(self._families, posed(task, each)) for each in recipe.passes]
            if all(passes):
                compiles = any(each and each.compiles for each in passes)
                for core in inner.likeliest(self._families, posed(task, recipe.core), self.most):
                    yield dataclasses.replace(core, detail=f"{form}/{core.detail}", compiles=compiles or core.compiles)

    def least_workspace(self, task: Task[Convolution]) -> int:
        """What the copies of its most modest form take."""
        return min((recipe.workspace for _, recipe in self._offered(task)), default=0)

    def heuristics(self, task: Task[Convolution]) -> Iterable[Candidate]:
        return ()

    def build(self, task: Task[Convolution], detail: str, artifacts: Artifacts) -> Plan:
        conv, (form, _, name) = task.computation, detail.partition("/")
        if not (recipe := self.recipe(conv, form)):
            raise BackendError(f"{self.name} has no form {form!r} of {conv}")
        core = build_named(self._families, posed(task, recipe.core), name, artifacts)
        return recipe.build(self._families, task, core, artifacts)

    def _offered(self, task: Task[Convolution]) -> Iterator[tuple[str, Recipe]]:
        conv = task.computation
        if self.suits(task):
            for form in dict.fromkeys(self.forms(conv)):
                if recipe := self.recipe(conv, form):
                    yield form, recipe
