"""Our resampling kernels as candidates. kernels.cu explains the terms."""

import ctypes
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import Shape, ceil_div
from autotuned.core.families import Families
from autotuned.core.plan import Plan
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.kernels.packed import widest
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, pointer
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.resample import taps
from autotuned.operators.resample.problem import ResampleProblem

_THREADS = 256  # as in kernels.cu
_MOST_STAGED = 12288  # floats, which any GPU's shared memory holds
_STAGINGS = ((8192, 4), (4096, 4), (8192, 8))  # the floats that a block stages, and a thread's loads in flight
_BAND, _MOST_UNROLLED_TAPS, _MOST_LOADS = 8, 4, 8
_MOST_TABLE_ENTRIES = 1 << 18
_MOST_FOR_32_BITS = 2**31 - 2**20  # rows in all, and elements in an image


def families(device: CudaDevice) -> Families:
    return [ResampleFamily(device)]


class _Axis(ctypes.Structure):
    _fields_ = (("taps", ctypes.c_uint64), ("outputs", Divisor), ("inputs", ctypes.c_int), ("count", ctypes.c_int))


class _Geometry(ctypes.Structure):
    _fields_ = (
        ("axes", _Axis * 3),
        *((name, Divisor) for name in ("channels", "reads", "writes")),
        *((name, ctypes.c_int) for name in ("rows", "block_rows")),
    )


class _Images(NamedTuple):
    """A problem in three dimensions."""

    images: int
    channels: int
    read: Shape
    written: Shape
    terms: list[taps.Terms]
    dtype: str

    @classmethod
    def of(cls, problem: ResampleProblem) -> "_Images":
        rank, channels = len(problem.sizes), problem.input[1] if problem.channels_last else 1
        read, written = ((1,) * (3 - rank) + shape[-rank:] for shape in problem.shapes)
        terms = [taps.picked(np.zeros(1))] * (3 - rank) + problem.terms
        return cls(math.prod(problem.input[:-rank]) // channels, channels, read, written, terms, problem.dtype)

    @property
    def rows(self) -> int:
        return self.images * self.written[0] * self.written[1]

    @property
    def is_flat(self) -> bool:
        return self.read[0] == self.written[0] == 1 and self.terms[0].weights.tolist() == [1]

    @property
    def row_lengths(self) -> tuple[int, int]:
        return self.read[2] * self.channels, self.written[2] * self.channels


class _Tiling(NamedTuple):
    images: _Images
    width: int
    batch: int
    deep: int
    tall: int
    wide: int = 1
    block_rows: int = 0  # where it is staged
    stored: int = 1

    def __str__(self) -> str:
        return (
            f"staged-r{self.block_rows}b{self.batch}d{self.deep}s{self.stored}"
            if self.block_rows
            else f"direct-b{self.batch}"
        )


class ResampleFamily(TiledFamily[ResampleProblem, _Tiling]):
    name = "resample.v1"
    kind = ResampleProblem

    def _can_compute(self, computation: ResampleProblem) -> bool:
        images = _Images.of(computation)
        entries = max(terms.most() * size for terms, size in zip(images.terms, images.written, strict=True))
        counted = images.rows, *(math.prod(sizes) * images.channels for sizes in (images.read, images.written))
        return entries <= _MOST_TABLE_ENTRIES and max(counted) <= _MOST_FOR_32_BITS

    def tilings(self, computation: ResampleProblem) -> dict[str, _Tiling]:
        images = _Images.of(computation)
        direct, staged = list(_direct(images)), list(_staged(images))
        if direct[0].width * ITEMSIZE[images.dtype] == 16:
            listed = direct + (staged if not images.is_flat else [])
        else:
            listed = staged + (direct if images.channels > 1 or not staged else [])
        return {str(tiling): tiling for tiling in listed}

    def source(self, tiling: _Tiling) -> Source:
        images, across = tiling.images, tiling.images.terms[2].most()
        macros = {"WIDTH": tiling.width, "BATCH": tiling.batch, "TALL": tiling.tall, "WIDE": tiling.wide}
        macros["DEEP"] = 0 if images.is_flat else tiling.deep
        if tiling.block_rows:
            macros |= {"STORED": tiling.stored, "BAND": math.gcd(tiling.block_rows, _BAND)}
            macros |= {"PLANAR": int(images.channels == 1), "TOGETHER": math.gcd(images.channels, tiling.stored)}
            macros |= {"ALL_TAPS": across if across <= _MOST_UNROLLED_TAPS else 0}
        return Source.beside(__file__, "kernels.cu", T=images.dtype, STAGED=int(bool(tiling.block_rows)), **macros)

    def _plan(self, module: Module, tiling: _Tiling) -> Plan:
        images, (read, written) = tiling.images, tiling.images.row_lengths
        writes = written // (tiling.stored if tiling.block_rows else tiling.width)
        axes = tuple(map(self._axis, images.terms, images.read, images.written))
        counts = map(Divisor, (images.channels, read // tiling.width, writes))
        arguments = [pointer(0), pointer(1), constant(_Geometry(axes, *counts, images.rows, tiling.block_rows))]
        if tiling.block_rows:
            blocks = ceil_div(images.rows, tiling.block_rows)
        else:
            blocks = ceil_div(ceil_div(images.rows, tiling.batch) * writes, _THREADS)
        return KernelPlan(
            module, [module.launch("resample", [blocks], [_THREADS], arguments, 4 * tiling.block_rows * read)]
        )

    def _axis(self, terms: taps.Terms, inputs: int, outputs: int) -> _Axis:
        indices, weights = terms.taps(outputs)
        address = self._device.modules.table(np.stack([indices, weights.view(np.int32)], -1).tobytes())
        return _Axis(address, Divisor(outputs), inputs, len(indices))


def _direct(images: _Images) -> Iterator[_Tiling]:
    tall, wide = (min(terms.most(), _MOST_UNROLLED_TAPS) for terms in images.terms[1:])
    tall = min(tall, _MOST_LOADS // wide)
    for batch in (2, 1):
        if batch * tall * wide <= _MOST_LOADS:
            yield _Tiling(images, widest(images.dtype, images.channels), batch, 1, tall, wide)


def _staged(images: _Images) -> Iterator[_Tiling]:
    read, written = images.row_lengths
    deep, tall = min(images.terms[0].most(), 2), min(images.terms[1].most(), _MOST_UNROLLED_TAPS)
    # Wider stores take fewer instructions, but unless they hold one pixel, their reads of shared memory collide more.
    itemsize = ITEMSIZE[images.dtype]
    stored = math.gcd(4 if images.channels % 4 == 0 or (itemsize == 4 and written > read) else 4 // itemsize, written)
    for size, loads in _STAGINGS if read <= _MOST_STAGED else ():
        rows = max(1, size // max(read, written // 4))
        rows -= rows % _BAND if rows > _BAND else 0
        layers = deep if deep * tall <= loads else 1
        batch = math.gcd(rows, max(1, loads // (layers * tall)), 4)
        yield _Tiling(images, widest(images.dtype, read), batch, layers, tall, block_rows=rows, stored=stored)
