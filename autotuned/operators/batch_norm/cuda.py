"""Our batch norm kernels as candidates, one for each tiling, and their launches."""

import ctypes

from autotuned._native.cuda import Launch
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, scalar, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.batch_norm.cudnn import CudnnBatchNorm
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.batch_norm.tiling import Tiling, is_hopeless, needs_sums, tilings


def families(device: CudaDevice) -> Families:
    return [BatchNormFamily(device), CudnnBatchNorm(device)]


class _Schedule(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("channels", "plane", "count", "rows", "row_length", "stride", "remainder")
        ),
        ("body", Divisor),
        ("edge", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("rounds", "tile_channels", "tile_columns", "held")),
        *((name, ctypes.c_int) for name in ("training", "sums", "writes")),
    )


class BatchNormFamily(TiledFamily[BatchNormProblem, Tiling]):
    name = "batch_norm.v1"
    kind = BatchNormProblem

    def tilings(self, computation: BatchNormProblem) -> dict[str, Tiling]:
        device = self._device
        listed = tilings(computation, device.processors, device.most_shared_bytes)
        return {str(tiling): tiling for tiling in listed}

    def beats_stock(self, computation: BatchNormProblem) -> bool:
        """PyTorch gives the other dtypes to cuDNN, which keeps up."""
        return computation.dtype == "bfloat16" and bool(computation.training)

    def _is_last_resort(self, tiling: Tiling) -> bool:
        return is_hopeless(tiling, self._device.processors)

    def source(self, tiling: Tiling) -> Source:
        return Source.beside(__file__, "kernels.cu", T=tiling.problem.dtype, WALK=tiling.walk.title())

    def _plan(self, module: Module, tiling: Tiling) -> Plan:
        phases = [(True, False), (False, True)] if tiling.workspace else [(needs_sums(tiling.problem), True)]
        return KernelPlan(module, [_launch(module, tiling, *phase) for phase in phases], tiling.workspace)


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
    grid, shared_bytes = [tiling.tiles, tiling.parts], tiling.shared_bytes(sums)
    return module.launch(problem.direction, grid, [tiling.threads], arguments, shared_bytes)
