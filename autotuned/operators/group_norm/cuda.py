"""Our group norm kernels as candidates, one for each length of a chunk."""

import ctypes
from typing import NamedTuple

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import ceil_div
from autotuned.core.families import Families
from autotuned.core.plan import Plan, aligned
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer, scalar, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.group_norm.problem import GroupNormProblem

_THREADS, _WARP, _SUMS_BYTES, _LINE_BYTES = 128, 32, 12, 16  # as in kernels.cu
_LONGEST_CHUNKS = (256, 1024)  # in units


def families(device: CudaDevice) -> Families:
    return [GroupNormFamily(device)]


class _Geometry(ctypes.Structure):
    _fields_ = (
        *((name, Divisor) for name in ("chunks", "channels", "group_channels")),
        *((name, ctypes.c_int64) for name in ("samples", "groups", "all_chunks", "plane", "chunk")),
    )


class _Cut(NamedTuple):
    norm: GroupNormProblem
    plane: int  # in units, which are 16 bytes, or elements where planes are not aligned
    chunk: int


class GroupNormFamily(TiledFamily[GroupNormProblem, _Cut]):
    name = "group_norm.v1"
    kind = GroupNormProblem

    def tilings(self, computation: GroupNormProblem) -> dict[str, _Cut]:
        vectors, odd_bytes = divmod(computation.plane * ITEMSIZE[computation.dtype], 16)
        plane = computation.plane if odd_bytes else vectors
        chunks = [_WARP * ceil_div(plane, _WARP * ceil_div(plane, longest)) for longest in _LONGEST_CHUNKS]
        return {f"u{chunk}": _Cut(computation, plane, chunk) for chunk in chunks}

    def source(self, tiling: _Cut) -> Source:
        norm = tiling.norm
        kind = {"PASS": norm.direction.title(), "FORWARD": int(norm.direction == "forward")}
        return Source.beside(__file__, "kernels.cu", T=norm.dtype, VECTORS=int(tiling.plane < norm.plane), **kind)

    def _plan(self, module: Module, tiling: _Cut) -> Plan:
        norm, plane, chunk = tiling
        (samples, channels), chunks = norm.input[:2], ceil_div(plane, chunk)
        groups, all_chunks = samples * norm.groups, samples * channels * chunks
        counts = map(Divisor, (chunks, channels, norm.group_channels))
        geometry, absent = (
            constant(_Geometry(*counts, samples, groups, all_chunks, plane, chunk)),
            constant(ctypes.c_void_p()),
        )
        lines, partial = workspace_at(), workspace_at(aligned(groups * _LINE_BYTES))
        named = {operand.name: pointer(slot) for slot, operand in enumerate(norm.operands) if operand}
        data, weight, statistics = (
            [pointer(0), named["x"]],
            named.get("weight", absent),
            [named["mean"], named["inv_std"]],
        )
        if norm.direction == "forward":
            concluding, out = (groups, [*statistics, geometry, scalar(0)]), named["y"]
        else:
            concluding, out = (
                (groups + channels, [*statistics, weight, named["dweight"], named["dbias"], geometry]),
                named["dx"],
            )
        launches = [
            module.launch(kernel, [ceil_div(warps * _WARP, _THREADS)], [_THREADS], arguments)
            for kernel, warps, arguments in (
                ("sums", all_chunks, [*data, named["mean"], partial, geometry]),
                ("conclude", concluding[0], [partial, lines, *concluding[1]]),
                ("apply", all_chunks, [*data, weight, named.get("bias", absent), lines, out, geometry]),
            )
        ]
        return KernelPlan(module, launches, aligned(groups * _LINE_BYTES) + all_chunks * _SUMS_BYTES)
