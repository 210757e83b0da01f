"""Each of the device's convolutions with an epilogue, after a kernel that folds the norm into its filters."""

import ctypes
import dataclasses
import math
from collections.abc import Iterator

from autotuned.core.epilogue import BIAS, SECOND
from autotuned.core.families import Families, build_named, heuristics_of, named, posed, serving
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.sequence import Place, PlanSequence
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.modules import KernelPlan, Source, constant, pointer, scalar
from autotuned.operators import conv
from autotuned.operators.conv_chain.problem import ConvChainProblem

_THREADS = 256
_FOLD_READS = ("running_mean", "running_var", "weight", "bias", "mean", "inv_std", "kept", "filters", "filter_bias")


def families(device: CudaDevice) -> Families:
    return [FoldedFamily(device)]


class FoldedFamily(Family[ConvChainProblem]):
    """A candidate's detail is the convolution's candidate."""

    name = "folded.v1"
    kind = ConvChainProblem

    def __init__(self, device: CudaDevice) -> None:
        self._modules = device.modules

    def candidates(self, task: Task[ConvChainProblem]) -> Iterator[Candidate]:
        inner = posed(task, task.computation.folded.computation)
        is_loaded = self._modules.is_loaded(_source(task.computation))
        for family in serving(conv.OPERATOR.families(task.device), inner.computation):
            for candidate in named(family, family.candidates(inner)):
                yield dataclasses.replace(candidate, compiles=candidate.compiles or not is_loaded)

    def heuristics(self, task: Task[ConvChainProblem]) -> Iterator[Candidate]:
        return heuristics_of(conv.OPERATOR.families(task.device), posed(task, task.computation.folded.computation))

    def build(self, task: Task[ConvChainProblem], detail: str, artifacts: Artifacts) -> Plan:
        problem, inner = task.computation, posed(task, task.computation.folded.computation)
        convolve = build_named(conv.OPERATOR.families(task.device), inner, detail, artifacts)
        places = {operand.name: Place(slot) for slot, operand in enumerate(problem.operands) if operand}
        # Both stages set aside the same temporaries, so the second finds what the first has written there.
        stages, sizes = (PlanSequence(), PlanSequence()), [inner.computation.operands[at] for at in (SECOND, BIAS)]
        for stage in stages:
            filters, bias = (stage.temporary(operand.nbytes) for operand in sizes if operand)
        stages[0].add(self._fold(problem, artifacts), *map(places.get, _FOLD_READS), filters, bias)
        stages[problem.adds].add(convolve, places["x"], filters, places["y"], bias, places.get("other"))
        whole = PlanSequence()
        for stage in stages:
            whole.add(stage)
        return whole

    def _fold(self, problem: ConvChainProblem, artifacts: Artifacts) -> Plan:
        module, length = self._modules.load(_source(problem), artifacts), math.prod(problem.filters[1:])
        arguments = [*map(pointer, range(len(_FOLD_READS) + 2)), constant(ctypes.c_int64(length)), scalar(3)]
        return KernelPlan(module, [module.launch("fold", problem.filters[:1], [_THREADS], arguments)])


def _source(problem: ConvChainProblem) -> Source:
    return Source.beside(__file__, "fold.cu", T=problem.dtype, THREADS=_THREADS)
