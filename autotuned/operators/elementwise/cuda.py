"""Our elementwise kernel, and for a copy that transposes our copy kernel, as candidates."""

import ctypes
import math
from typing import NamedTuple

from autotuned.base.layout import ceil_div
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.core.rearrange import Axis, Rearrange
from autotuned.core.strided import Strided, innermost_first, joined
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.kernels.packed import widest
from autotuned.devices.cuda.kernels.rearrange.family import CopyFamily
from autotuned.devices.cuda.kernels.rearrange.tiling import Tiling
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.elementwise.problem import ElementwiseProblem

_THREADS, _MOST_AXES = 256, 6  # as in kernel.cu
_MOST_FOR_32_BITS = 2**31 - 2**16
_ELEMENTS_A_THREAD, _MOST_DEPTH = 16, 8
_Runs = list[tuple[int, int]]


def families(device: CudaDevice) -> Families:
    return [TransposingFamily(device), ElementwiseFamily(device)]


class _Axes(ctypes.Structure):
    _fields_ = (("sizes", Divisor * _MOST_AXES), ("strides", ctypes.c_int64 * _MOST_AXES))


class _Share(NamedTuple):
    """Each thread takes `depth` runs of `width` elements."""

    problem: ElementwiseProblem
    width: int
    depth: int


class ElementwiseFamily(TiledFamily[ElementwiseProblem, _Share]):
    name = "elementwise.v1"
    kind = ElementwiseProblem

    def _can_compute(self, computation: ElementwiseProblem) -> bool:
        return all(len(_runs(computation, each)) <= _MOST_AXES for each in _tensors(computation))

    def tilings(self, computation: ElementwiseProblem) -> dict[str, _Share]:
        out = _runs(computation, computation.result)
        most = min(widest(each.dtype) for each in _tensors(computation))
        width = next(n for n in (8, 4, 2, 1) if n <= most and _access(out, n) == "adjacent")
        depth = min(_ELEMENTS_A_THREAD // width, _MOST_DEPTH)
        return {f"w{width}d{depth}": _Share(computation, width, depth)}

    def source(self, tiling: _Share) -> Source:
        problem, width, depth = tiling
        a, b, out = _tensors(problem)
        macros: dict[str, object] = {"OUT_RANK": len(_runs(problem, out))}
        for name, tensor in (("A", a), ("B", b)):
            runs = _runs(problem, tensor)
            macros |= {name: tensor.dtype, f"{name}_ACCESS": _access(runs, width), f"{name}_RANK": len(runs)}
        is_large = max(operand.span for operand in problem.operands if operand) > _MOST_FOR_32_BITS
        macros |= {
            "OPERATION": problem.operation,
            "BINARY": len(problem.sources) - 1,
            "INDEX": "i64" if is_large else "int",
        }
        return Source.beside(__file__, "kernel.cu", T=problem.dtype, WIDTH=width, DEPTH=depth, **macros)

    def _plan(self, module: Module, tiling: _Share) -> Plan:
        problem, width, depth = tiling
        count, slots = math.prod(problem.shape), (0, len(problem.sources) - 1, problem.result_slot)
        axes = [zip(*_runs(problem, tensor), strict=True) for tensor in _tensors(problem)]
        described = [constant(_Axes(tuple(map(Divisor, sizes)), strides)) for sizes, strides in axes]
        arguments = [*map(pointer, slots), *described, constant(ctypes.c_int64(count))]
        grid = [ceil_div(count, _THREADS * width * depth)]
        return KernelPlan(module, [module.launch("elementwise", grid, [_THREADS], arguments)])


class TransposingFamily(TiledFamily[ElementwiseProblem, Tiling]):
    name = "transposing.v1"
    kind = ElementwiseProblem

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device)
        self._copies = CopyFamily(device)

    def _can_compute(self, computation: ElementwiseProblem) -> bool:
        source = computation.inputs[0]
        is_copy = computation.operation == "copy" and source.dtype == computation.dtype
        return is_copy and _runs(computation, source)[0][1] > 1 and bool(self.tilings(computation))

    def tilings(self, computation: ElementwiseProblem) -> dict[str, Tiling]:
        shape, source = computation.shape, computation.inputs[0]
        axes = tuple(map(Axis, shape, source.strides_within(shape), computation.strides, shape))
        spans = source.operand("a").span, computation.result.operand("out").span
        return self._copies.tilings(Rearrange(axes, (), False, (0, 0), spans, computation.dtype))

    def source(self, tiling: Tiling) -> Source:
        return tiling.source

    def _plan(self, module: Module, tiling: Tiling) -> Plan:
        return self._copies._plan(module, tiling)


def _tensors(problem: ElementwiseProblem) -> tuple[Strided, Strided, Strided]:
    """The kernel's a, b and out. A copy's b is its a."""
    return problem.sources[0], problem.sources[-1], problem.result


def _runs(problem: ElementwiseProblem, tensor: Strided) -> _Runs:
    """The tensor's sizes and strides in the order of the result's memory."""
    strides = tensor.strides_within(problem.shape)
    order = innermost_first(problem.shape, problem.strides)
    return joined((problem.shape[axis], strides[axis]) for axis in order) or [(1, 1)]


def _access(runs: _Runs, width: int) -> str:
    (size, stride), *outer = runs
    if width == 1 or (stride == 1 and math.gcd(size, *(stride for _, stride in outer)) % width == 0):
        return "adjacent"
    return "repeated" if stride == 0 and size % width == 0 else "scattered"
