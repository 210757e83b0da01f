"""Batch norm on an AMD GPU: MIOpen's own call, and ways around what it gets wrong.

MIOpen picks the kernel itself, at a problem's first run, and tunes it then if the policy says so.
"""

import math

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.core.families import Families
from autotuned.core.plan import Artifacts, Candidate, Plan, Task
from autotuned.devices.rocm.device import RocmDevice
from autotuned.devices.rocm.miopen.family import MiopenFamily
from autotuned.operators.batch_norm.miopen import BatchNormPlan, Form
from autotuned.operators.batch_norm.odd_planes import VECTOR, misreads, sums
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.batch_norm.reference import LARGE_MEAN_CHECK

_LONG_SUM = 1 << 25  # From this many values in a channel, its kernels keep partial sums in the data's own dtype.


def families(device: RocmDevice) -> Families:
    return [MiopenBatchNorm(device.miopen)]


class MiopenBatchNorm(MiopenFamily[BatchNormProblem]):
    kind = BatchNormProblem

    def _can_compute(self, problem: BatchNormProblem) -> bool:
        # Earlier releases take bfloat16 for float32, and reach past the tensors' ends.
        return super()._can_compute(problem) and (problem.dtype != "bfloat16" or self._miopen.version >= (3, 4))

    def candidates(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        policy = TuningPolicy.SEARCH if task.exhaustive and task.policy == TuningPolicy.NONE else task.policy
        if policy != TuningPolicy.NONE:
            self._tune(task, policy)
        return self.heuristics(task)

    def heuristics(self, task: Task[BatchNormProblem]) -> list[Candidate]:
        forms = _forms(task.computation)
        return [
            Candidate(str(form), last_resort=form.view != forms[0].view, suspect=_is_suspect(task.computation, form))
            for form in forms
        ]

    def build(self, task: Task[BatchNormProblem], detail: str, artifacts: Artifacts) -> Plan:
        problem = task.computation
        if not (form := next((form for form in _forms(problem) if str(form) == detail), None)):
            raise self._no_kernel(task, detail)
        # Of all the policies, only this one acts without a search, and is safe on the caller's tensors.
        plan = self._plan(task, form, task.policy if task.policy == TuningPolicy.DB_CLEAN else TuningPolicy.NONE)
        # MIOpen takes the variance as E[x²] - E[x]² in float32. For 16-bit data that loses about as much as rounding
        # the data did. float32 is centred first, and keeps that precision only where the copy would not fit.
        copy_fits = form._replace(centred=True).workspace(problem) <= task.workspace_limit
        if _trains(problem) and not (problem.dtype == "float32" and copy_fits):
            plan.excused_from = (LARGE_MEAN_CHECK,)
        return plan

    def _plan(self, task: Task[BatchNormProblem], form: Form, policy: TuningPolicy) -> BatchNormPlan:
        problem = task.computation
        # Before MIOpen 3.3, a handle runs one layout's kernel on the other's data of the same shape.
        context = self._miopen.context(
            task,
            (problem.input, problem.dtype, problem.direction),
            tuning=policy != TuningPolicy.NONE,
            apart=problem.channels_last or form.transposed,
        )
        return BatchNormPlan(context, problem, form, policy)

    def _tune(self, task: Task[BatchNormProblem], policy: TuningPolicy) -> None:
        """Run once under the policy, on tensors of our own. The handle keeps the kernel that MIOpen settles on."""
        problem = task.computation
        sizes = [operand.nbytes if operand else 0 for operand in problem.operands]
        for form in (form for form in _forms(problem) if not form.centred):
            plan = self._plan(task, form, policy)
            with self._miopen.scratch([*sizes, plan.workspace]) as (*pointers, workspace):
                try:
                    return plan.run(pointers, workspace, 0, problem.checks()[-1].scalars)
                except (OutOfMemory, DeviceLost):
                    raise
                except BackendError:
                    continue  # The search meets the same error, and records it.
        return None


def _trains(problem: BatchNormProblem) -> bool:
    return problem.direction == "forward" and bool(problem.training)


def _forms(problem: BatchNormProblem) -> list[Form]:
    """The best first. Each that MIOpen may get wrong, or lack a kernel for, is followed by one that it doesn't."""
    if problem.channels_last:
        views = ["spatial", "rows"]
    else:
        views = ["spatial"] * (not misreads(problem)) + ["transposed", "transposed-rows"] * sums(problem)
    centrings = (True, False) if _trains(problem) and problem.dtype == "float32" else (False,)
    return [Form(view, centred) for view in views for centred in centrings]


def _is_suspect(problem: BatchNormProblem, form: Form) -> bool:
    if form.view.endswith("rows"):
        return False
    # MIOpen tells that it lacks a kernel for channels last only when it is asked to run it.
    if problem.channels_last or form.transposed:
        return True
    # Its own tuning may pick the misreading kernel for any plane.
    plane = math.prod(problem.input[2:])
    may_misread = plane > 1 and plane % VECTOR > 0
    return sums(problem) and (may_misread or (problem.reduction_length >= _LONG_SUM and problem.dtype != "float32"))
