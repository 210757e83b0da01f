"""A product whose rows are not aligned to 16 bytes, as one whose rows are. Only those get the fastest kernels."""

import dataclasses
import itertools
from collections.abc import Iterator

from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.epilogue import OUT
from autotuned.core.families import Families, build_first, build_named, first_heuristic, named, posed, serving
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.problem import Computation, Operand
from autotuned.core.rearrange import Axis, Rearrange
from autotuned.core.sequence import Place, PlanSequence
from autotuned.core.strided import Strided
from autotuned.operators.elementwise.problem import ElementwiseProblem
from autotuned.operators.matmul.problem import MatmulProblem

_LEAST_FLOPS = 500_000_000  # a smaller product is over in the time that the copies take to launch
_MOST_CORES = 4


class PaddedFamily(Family[MatmulProblem]):
    """A candidate's detail is that of the padded product. It may lose as well as win, so none runs untimed."""

    name = "padded_matmul.v1"
    kind = MatmulProblem

    def __init__(self, families: Families) -> None:
        self._families = families

    def _can_compute(self, computation: MatmulProblem) -> bool:
        uses_tensor_cores = computation.allow_tf32 or ITEMSIZE[computation.dtype] == 2
        return uses_tensor_cores and computation.flops >= _LEAST_FLOPS and _padded(computation) != computation

    def candidates(self, task: Task[MatmulProblem]) -> Iterator[Candidate]:
        passes = [first_heuristic(self._families, posed(task, copy)) for copy, _ in _copies(task.computation).values()]
        core, compiles = posed(task, _padded(task.computation)), any(each and each.compiles for each in passes)
        for family in serving(self._families, core.computation) if all(passes) else ():
            for candidate in named(family, itertools.islice(family.candidates(core), _MOST_CORES)):
                yield dataclasses.replace(candidate, compiles=compiles or candidate.compiles)

    def heuristics(self, task: Task[MatmulProblem]) -> tuple[()]:
        return ()

    def build(self, task: Task[MatmulProblem], detail: str, artifacts: Artifacts) -> Plan:
        padded, copies, sequence = _padded(task.computation), _copies(task.computation), PlanSequence()
        places = [
            sequence.temporary(copies[slot][1]) if slot in copies else Place(slot) if operand else None
            for slot, operand in enumerate(padded.operands)
        ]
        plans = {slot: build_first(self._families, posed(task, copy), artifacts) for slot, (copy, _) in copies.items()}
        for slot in sorted(plans.keys() - {OUT}):
            sequence.add(plans[slot], Place(slot), places[slot])
        sequence.add(build_named(self._families, posed(task, padded), detail, artifacts), *places)
        if OUT in plans:
            sequence.add(plans[OUT], places[OUT], Place(OUT))
        return sequence


def _padded(problem: MatmulProblem) -> MatmulProblem:
    """Only a size that some operand's contiguous runs have is padded."""
    runs = {"n", "m" if problem.transpose_a else "k", "k" if problem.transpose_b else "n"}
    vector = 16 // ITEMSIZE[problem.dtype]
    m, n, k = (getattr(problem, name) + (name in runs) * (-getattr(problem, name) % vector) for name in "mnk")
    return dataclasses.replace(problem, a=(*problem.a[:-2], m, k), b=(*problem.b[:-2], k, n))


def _copies(problem: MatmulProblem) -> dict[int, tuple[Computation, int]]:
    """By slot, the copy of each operand that grows, and its bytes then."""
    pairs = enumerate(zip(problem.operands, _padded(problem).operands, strict=True))
    return {
        slot: (_cropping(grown, own) if slot == OUT else _padding(own, grown), grown.nbytes)
        for slot, (own, grown) in pairs
        if own and grown and own != grown
    }


def _cropping(source: Operand, destination: Operand) -> ElementwiseProblem:
    """This kernel writes whole vectors even where rows end inside them."""
    shape, strides, dtype = destination.shape, destination.strides, destination.dtype
    inputs = (Strided(shape, source.strides, dtype),)
    return ElementwiseProblem(operation="copy", shape=shape, strides=strides, dtype=dtype, inputs=inputs)


def _padding(source: Operand, destination: Operand) -> Rearrange:
    axes = map(Axis, destination.shape, source.strides, destination.strides, map(min, source.shape, destination.shape))
    return Rearrange(tuple(axes), (), False, (0, 0), (source.size, destination.size), source.dtype)
