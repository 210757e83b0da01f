"""The backends that PyTorch would not have picked, as candidates."""

import importlib.util

from autotuned.base.errors import BackendError
from autotuned.core.families import Families
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.devices.cuda.device import CudaDevice
from autotuned.operators.attention.problem import AttentionProblem


def families(device: CudaDevice) -> Families:
    return [BackendFamily()] if importlib.util.find_spec("torch") else []


def library(device: CudaDevice) -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return f"torch {version('torch')}, {device.library}"
    except PackageNotFoundError:
        raise BackendError("attention's backends are PyTorch's, and it is not installed") from None


class BackendFamily(Family[AttentionProblem]):
    name = "backend.v1"
    kind = AttentionProblem

    def candidates(self, task: Task[AttentionProblem]) -> list[Candidate]:
        return [Candidate(backend) for backend in task.computation.backends[1:]]

    def build(self, task: Task[AttentionProblem], detail: str, artifacts: Artifacts) -> Plan:
        from autotuned.operators.attention.backends import BackendPlan

        if detail not in task.computation.backends:
            raise BackendError(f"the backend {detail!r} can't run {task.computation}")
        return BackendPlan(task.computation, task.device, detail)
