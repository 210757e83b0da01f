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

_NEVER = 2**31 - 1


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
        *((name, ctypes.c_int) for name in ("rounds", "tile_channels", "tile_columns", "held", "tiles")),
        *((name, ctypes.c_int) for name in ("cached_from", "cached_to", "streamed_from", "training", "sums", "writes")),
    )


class BatchNormFamily(TiledFamily[BatchNormProblem, Tiling]):
    name = "batch_norm.v1"
    kind = BatchNormProblem

    def tilings(self, computation: BatchNormProblem) -> dict[str, Tiling]:
        device = self._device
        listed = tilings(computation, device.processors, device.most_shared_bytes, device.l2_bytes)
        return {str(tiling): tiling for tiling in listed}

    def _is_last_resort(self, tiling: Tiling) -> bool:
        return is_hopeless(tiling, self._device.processors)

    def source(self, tiling: Tiling) -> Source:
        return Source.beside(__file__, "kernels.cu", T=tiling.problem.dtype, WALK=tiling.walk.title())

    def _plan(self, module: Module, tiling: Tiling) -> Plan:
        twice = tiling.workspace and not tiling.across
        phases = [(True, False), (False, True)] if twice else [(needs_sums(tiling.problem), True)]
        return KernelPlan(module, [_launch(module, tiling, *phase) for phase in phases], tiling.workspace)


def _launch(module: Module, tiling: Tiling, sums: bool, writes: bool) -> Launch:
    problem = tiling.problem
    rounds, remainder = divmod(tiling.items, tiling.stride)
    # The last batch stays in registers.
    cached = range(max(tiling.held, tiling.batches - 1 - tiling.cached), tiling.batches - 1)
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
        tiles=tiling.tiles,
        cached_from=cached.start if tiling.cached else 0,
        cached_to=cached.stop if tiling.cached else _NEVER,
        streamed_from=cached.start + 1 if cached else _NEVER,
        training=problem.training,
        sums=sums,
        writes=writes,
    )
    partial_sums = workspace_at() if tiling.workspace else constant(ctypes.c_void_p())
    scalars = [scalar(0), scalar(1)] if problem.direction == "forward" else []
    arguments = [*map(pointer, range(len(problem.operands))), partial_sums, constant(schedule), *scalars]
    grid, shared_bytes = [tiling.across or tiling.tiles, tiling.parts], tiling.shared_bytes(sums)
    return module.launch(problem.direction, grid, [tiling.threads], arguments, shared_bytes, bool(tiling.across))
