"""Tilings as candidates, and their launches."""

import ctypes
import dataclasses
import math

from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.plan import Candidate, Plan, Task
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.conv.convolution import DIRECTIONS, Convolution
from autotuned.operators.conv.planar.tiling import Tiling, plane_of, tilings

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}
_VECTOR = 8
_LEAST_FLOPS = 5_000_000
_IMAGE_TO_WEIGHTS = 16  # with more, writing each image's gradient costs little


class _Planes(ctypes.Structure):
    _fields_ = (("plane", Divisor), ("columns", ctypes.c_int64), ("rows", ctypes.c_int64))


class _Geometry(ctypes.Structure):
    _fields_ = (
        *((name, _Planes) for name in ("left", "right", "out")),
        *((name, ctypes.c_uint) for name in ("tiles_down", "steps")),
    )


class PlanarFamily(TiledFamily[Convolution, Tiling]):
    name = "planar.v1"
    kind = Convolution

    def _can_compute(self, conv: Convolution) -> bool:
        plain = conv.is_pointwise and conv.groups == 1 and not conv.channels_last and not conv.epilogue
        return plain and conv.dtype in _PTX_TYPES and conv.x[1] % _VECTOR == 0 and self._device.architecture == "sm_90"

    def candidates(self, task: Task[Convolution]) -> list[Candidate]:
        return super().candidates(task) if task.exhaustive or _can_win(task.computation) else []

    def heuristics(self, task: Task[Convolution]) -> list[Candidate]:
        return []

    def tilings(self, computation: Convolution) -> dict[str, Tiling]:
        return {str(tiling): tiling for tiling in tilings(computation, self._device.processors)}

    def source(self, tiling: Tiling) -> Source:
        conv = tiling.conv
        block = dict(zip(("TILE_ROWS", "TILE_COLUMNS", "STAGES", "RESIDENT_BLOCKS"), tiling.block, strict=True))
        kind = {"DIRECTION": DIRECTIONS.index(conv.direction), "PLANE_WIDTH": math.gcd(plane_of(conv), _VECTOR)}
        source = Source.beside(__file__, "product.cu", T=conv.dtype, PTX_TYPE=_PTX_TYPES[conv.dtype], **kind, **block)
        return dataclasses.replace(source, portable=False)

    def _plan(self, module: Module, tiling: Tiling) -> Plan:
        block, parts = tiling.block, tiling.parts
        factors = (FIRST, SECOND) if tiling.conv.direction == "backward_weight" else (SECOND, FIRST)
        arguments = [*map(pointer, (*factors, OUT)), workspace_at(), constant(_geometry(tiling))]
        product = module.launch("product", [tiling.tiles, parts], [2 * block.rows], arguments, block.shared_bytes)
        if parts == 1:
            return KernelPlan(module, [product])
        size = math.prod(tiling.sizes[:2])
        total = total_launch(module, [workspace_at(), pointer(OUT)], parts, size, size)
        return KernelPlan(module, [product, total], 4 * parts * size)


def _can_win(conv: Convolution) -> bool:
    """The vendor's fast kernels need planes of a multiple of 16 bytes, and write a weight gradient for each image."""
    plane, (filters, channels) = plane_of(conv), conv.w[:2]
    if plane == 1 or conv.flops < _LEAST_FLOPS:
        return False
    large_weights = conv.x[0] > 1 and _IMAGE_TO_WEIGHTS * filters * channels >= plane * (filters + channels)
    return plane % _VECTOR != 0 or (conv.direction == "backward_weight" and large_weights)


def _geometry(tiling: Tiling) -> _Geometry:
    conv, plane = tiling.conv, plane_of(tiling.conv)
    x, y = (_Planes(Divisor(plane), shape[0] * plane, shape[1]) for shape in (conv.x, conv.y))
    w = _Planes(Divisor(conv.w[1]), conv.w[1], conv.w[0])
    roles = {"forward": (w, x, y), "backward_data": (w, y, x), "backward_weight": (y, x, w)}[conv.direction]
    return _Geometry(*roles, tiling.tiles_down, tiling.steps)
