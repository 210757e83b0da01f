"""Tilings as candidates, and their launches."""

import ctypes
from typing import TYPE_CHECKING

from autotuned._native.cuda import Launch
from autotuned.backends.cuda.kernels.batch_norm.tiling import Tiling, needs_sums, tilings
from autotuned.backends.cuda.kernels.divisor import Divisor
from autotuned.backends.cuda.modules import KernelPlan, Module, Source, constant, pointer, scalar, workspace_at
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.batch_norm_problem import BatchNormProblem

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice


class _Schedule(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("channels", "plane", "count", "rows", "row_length", "stride", "remainder")
        ),
        ("body", Divisor),
        ("edge", ctypes.c_int64),
        *(
            (name, ctypes.c_int)
            for name in ("rounds", "tile_channels", "tile_columns", "held", "training", "sums", "writes")
        ),
    )


class BatchNormFamily(Family):
    name = "batch_norm.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        return [
            Candidate(detail, compiles=not self._device.modules.is_loaded(_source(tiling)))
            for detail, tiling in self._tilings(task).items()
        ]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if (tiling := self._tilings(task).get(detail)) is None:
            raise BackendError(f"there is no batch norm kernel {detail!r} for {task.computation}")
        module = self._device.modules.load(_source(tiling), artifacts)
        phases = [(True, False), (False, True)] if tiling.workspace else [(needs_sums(tiling.problem), True)]
        return KernelPlan(module, [_launch(module, tiling, *phase) for phase in phases], tiling.workspace)

    def _tilings(self, task: Task) -> dict[str, Tiling]:
        if not isinstance(task.computation, BatchNormProblem):
            return {}
        listed = tilings(task.computation, self._device.processors, self._device.most_shared_bytes)
        return {str(tiling): tiling for tiling in listed}


def _source(tiling: Tiling) -> Source:
    return Source.of("batch_norm/kernels.cu", T=tiling.problem.dtype, WALK=tiling.walk.title())


def _launch(module: Module, tiling: Tiling, sums: bool, writes: bool) -> Launch:
    problem = tiling.problem
    rounds, remainder = divmod(tiling.items, tiling.stride)
    schedule = _Schedule(
        channels=problem.input[1],
        plane=tiling.plane,
        count=problem.reduction_length,
        rows=tiling.rows,
        row_length=tiling.fold * problem.input[1] * tiling.plane,
        stride=tiling.stride,
        remainder=remainder,
        body=Divisor(tiling.body or 1),
        edge=tiling.plane - tiling.body * tiling.width,
        rounds=rounds,
        tile_channels=tiling.tile_channels,
        tile_columns=tiling.tile_columns,
        held=tiling.held,
        training=problem.training,
        sums=sums,
        writes=writes,
    )
    partial_sums = workspace_at() if tiling.workspace else constant(ctypes.c_void_p())
    scalars = [scalar(0), scalar(1)] if problem.direction == "forward" else []
    arguments = [*map(pointer, range(len(problem.operands))), partial_sums, constant(schedule), *scalars]
    grid = [tiling.tiles, tiling.parts]
    return module.launch(problem.direction, grid, [tiling.threads], arguments, tiling.shared_bytes(sums))
