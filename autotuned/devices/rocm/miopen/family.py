"""What MIOpen's families have in common, and the one for an epilogue."""

from autotuned.base.errors import BackendError
from autotuned.core.epilogue import Finish
from autotuned.core.plan import Artifacts, Candidate, Family, Kind, Plan, Task
from autotuned.devices.rocm.miopen import finish
from autotuned.devices.rocm.miopen.library import DTYPES, Miopen


class MiopenFamily(Family[Kind]):
    name = "miopen.v1"

    def __init__(self, miopen: Miopen) -> None:
        self._miopen = miopen

    def _can_compute(self, computation: Kind) -> bool:
        return all(operand.dtype in DTYPES for operand in computation.operands if operand)

    def _no_kernel(self, task: Task[Kind], detail: str) -> BackendError:
        return BackendError(f"MIOpen has no kernel {detail!r} for {task.computation}")


class MiopenFinish(MiopenFamily[Finish]):
    kind = Finish

    def candidates(self, task: Task[Finish]) -> list[Candidate]:
        return [Candidate(finish.DETAIL)]

    def build(self, task: Task[Finish], detail: str, artifacts: Artifacts) -> Plan:
        if detail != finish.DETAIL:
            raise self._no_kernel(task, detail)
        return finish.FinishPlan(self._miopen, task, task.computation)
