"""MIOpen's family of candidates, which hands each kind of computation to its own module."""

from collections.abc import Iterable

from autotuned.backends.miopen import batch_norm, convolution, finish
from autotuned.backends.miopen.library import DTYPES, Miopen
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution
from autotuned.ops.finish import Finish


class MiopenFamily(Family):
    name = "miopen.v1"

    def __init__(self, miopen: Miopen) -> None:
        self._miopen = miopen

    def candidates(self, task: Task) -> Iterable[Candidate]:
        match _supported(task):
            case Convolution() as conv:
                return convolution.find(self._miopen, task, conv)
            case BatchNormProblem() as problem:
                batch_norm.tune(self._miopen, task, problem)
        return self.guesses(task)

    def guesses(self, task: Task) -> Iterable[Candidate]:
        match _supported(task):
            case Convolution() as conv:
                return convolution.listed(self._miopen, task, conv)
            case BatchNormProblem() as problem:
                return batch_norm.variants(problem)
            case Finish():
                return [Candidate(finish.DETAIL)]
        return []

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        match _supported(task):
            case Convolution() as conv if solution := convolution.solution_id(detail):
                return convolution.ConvolutionPlan(self._miopen, task, conv, solution)
            case BatchNormProblem() as problem if any(detail == one.detail for one in batch_norm.variants(problem)):
                return batch_norm.build(self._miopen, task, problem, detail)
            case Finish() as epilogue if detail == finish.DETAIL:
                return finish.FinishPlan(self._miopen, task, epilogue)
        raise BackendError(f"MIOpen has no kernel {detail!r} for {task.computation}")


def _supported(task: Task) -> Convolution | BatchNormProblem | Finish | None:
    computation = task.computation
    if not isinstance(computation, Convolution | BatchNormProblem | Finish) or computation.dtype not in DTYPES:
        return None
    # A rewrite splits the epilogue off.
    return None if isinstance(computation, Convolution) and computation.epilogue else computation
