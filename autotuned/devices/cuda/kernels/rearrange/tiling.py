"""How a copy's loops become the rows, columns and vectors of copy.cu."""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.layout import ceil_div
from autotuned.core.rearrange import DESTINATION, SOURCE, Axis, Rearrange, Window
from autotuned.devices.cuda.modules import Source

# As in copy.cu.
_THREADS, _MOST_AXES, _MOST_WINDOWS, _ENTRY_BYTES = 128, 10, 3, 32
_VECTOR_BYTES, _SECTOR_BYTES, _LINE_BYTES, _WARP = 16, 32, 128, 32
_MOST_POSITIONS = 2**31 - 2**16  # along an edge or a window; addresses have 64 bits
_BYTES_IN_FLIGHT, _LOADS_IN_FLIGHT, _MOST_DEPTH = 64, 16, 8
_MOST_PASSES, _MOST_TILE_ROWS, _BLOCKS_A_PROCESSOR = 4, 256, 12


class _Axis(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("source", "destination")),
        *((name, ctypes.c_uint) for name in ("size", "multiplier", "shift", "filled")),
        ("steps", ctypes.c_int * _MOST_WINDOWS),
    )


class _Edge(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_uint) for name in ("count", "tile", "scale", "rank")), ("axes", _Axis * _MOST_AXES))


class _Geometry(ctypes.Structure):
    _fields_ = (
        ("rows", _Edge),
        ("columns", _Edge),
        ("starts", ctypes.c_int64 * 2),
        ("window_starts", ctypes.c_int * _MOST_WINDOWS),
        ("window_sizes", ctypes.c_uint * _MOST_WINDOWS),
        ("tiles_across", ctypes.c_uint),
    )


@dataclass(frozen=True)
class Tiling:
    """Axes go from the innermost, and widths are in elements."""

    copy: Rearrange
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    unit: int  # columns that are adjacent on both sides
    loaded: int  # rows in one load
    stored: int  # columns in one store
    lanes: int  # threads across a tile
    passes: int = 1

    @property
    def depth(self) -> int:
        square_bytes = self.loaded * self.stored * ITEMSIZE[self.copy.dtype]
        return max(1, min(_BYTES_IN_FLIGHT // square_bytes, _LOADS_IN_FLIGHT * self.unit // self.stored, _MOST_DEPTH))

    @property
    def block(self) -> tuple[int, int]:
        return self.lanes, _THREADS // self.lanes

    @property
    def tile(self) -> tuple[int, int]:
        """Its rows, and its columns in units."""
        return self.block[1] * self.loaded * self.depth * self.passes, self.lanes * self.stored // self.unit

    @property
    def tiles_across(self) -> int:
        return ceil_div(_count(self.columns), self.lanes * self.stored)

    @property
    def blocks(self) -> int:
        return ceil_div(_count(self.rows), self.tile[0]) * self.tiles_across

    @property
    def shared_bytes(self) -> int:
        return sum(self.tile) * _ENTRY_BYTES

    @property
    def source(self) -> Source:
        return Source.beside(
            __file__,
            "copy.cu",
            UNIT=self.unit * ITEMSIZE[self.copy.dtype],
            ROWS=self.loaded,
            UNITS=self.stored // self.unit,
            DEPTH=self.depth,
            WINDOWS=len(self.copy.windows),
            CROPS=int(self.copy.crops and bool(self.copy.windows)),
        )

    def geometry(self) -> ctypes.Structure:
        itemsize, windows = ITEMSIZE[self.copy.dtype], self.copy.windows

        def described(axis: Axis) -> _Axis:
            # As Divisor does, in 32 bits.
            shift = (axis.size - 1).bit_length()
            division = axis.size, ceil_div(1 << (31 + shift), axis.size), shift
            return _Axis(axis.source * itemsize, axis.destination * itemsize, *division, axis.filled, axis.steps)

        def edge(axes: Sequence[Axis], tile: int, scale: int) -> _Edge:
            merged = _merged(axes)
            return _Edge(_count(axes) // scale, tile, scale, len(merged), tuple(map(described, merged)))

        return _Geometry(
            edge(self.rows, self.tile[0], 1),
            edge(self.columns, self.tile[1], self.unit),
            tuple(start * itemsize for start in self.copy.starts),
            tuple(window.start for window in windows),
            tuple(window.size for window in windows),
            self.tiles_across,
        )


@functools.lru_cache(maxsize=256)
def tiling_for(copy: Rearrange, processors: int) -> Tiling | None:
    """None if the copy has more loops, or longer ones, than the kernel counts."""
    axes = sorted((axis for axis in copy.axes if axis.size > 1), key=lambda axis: abs(axis.destination))
    spans = (
        abs(window.start) + window.size + sum(abs(axis.steps[number]) * axis.size for axis in axes)
        for number, window in enumerate(copy.windows)
    )
    if len(axes) > _MOST_AXES or len(copy.windows) > _MOST_WINDOWS or max(spans, default=0) > _MOST_POSITIONS:
        return None
    tiling = _transposing(copy, axes)
    if not tiling:
        splits = (_tiled(copy, axes[split:], axes[:split], False) for split in range(len(axes) + 1))
        tiling = min(filter(None, splits), key=_work, default=None)
    # Taller tiles spread the columns' table over more elements, as long as enough blocks remain.
    while tiling and tiling.passes < _MOST_PASSES and 2 * tiling.tile[0] <= _MOST_TILE_ROWS:
        if tiling.blocks < 2 * _BLOCKS_A_PROCESSOR * processors:
            break
        tiling = dataclasses.replace(tiling, passes=2 * tiling.passes)
    return tiling


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _work(tiling: Tiling) -> int:
    """An entry of a table costs about as much as four loads."""
    loads = _THREADS * tiling.depth * (tiling.stored // tiling.unit + 1)
    return tiling.blocks * (loads + 4 * sum(tiling.tile))


def _transposing(copy: Rearrange, axes: Sequence[Axis]) -> Tiling | None:
    """Rows that run along the source, if the destination has whole sectors inside the source's innermost axis."""
    shared = 0
    while shared < len(axes) and axes[shared].source == _count(axes[:shared]):
        shared += 1

    def distance(axis: Axis) -> float:
        return abs(axis.source) if axis.filled > 1 and axis.source else math.inf

    split = min(range(shared, len(axes)), key=lambda index: distance(axes[index]), default=shared)
    if split == shared or _count(axes[:split]) * ITEMSIZE[copy.dtype] < _SECTOR_BYTES:
        return None
    tiling = _tiled(copy, sorted(axes[split:], key=distance), axes[:split], True)
    return tiling if tiling and (_count(tiling.rows) > _WARP or 2 * _count(tiling.rows) > tiling.tile[0]) else None


def _tiled(copy: Rearrange, rows: Sequence[Axis], columns: Sequence[Axis], transposing: bool) -> Tiling | None:
    if max(_count(rows), _count(columns)) > _MOST_POSITIONS:
        return None
    itemsize = ITEMSIZE[copy.dtype]
    stored = _widest(copy, DESTINATION, columns, rows)
    unit = min(stored, _widest(copy, SOURCE, columns, rows))
    loaded = _widest(copy, SOURCE, rows, columns) if transposing and unit == 1 else 1
    vectors, line = _count(columns) // stored, min(_WARP, _LINE_BYTES // (stored * itemsize))
    widest = min(_WARP, 2 * line - 1) if transposing else _WARP
    lanes = vectors if vectors <= widest else line if transposing else widest
    return Tiling(copy, tuple(rows), tuple(columns), unit, loaded, stored, lanes)


def _widest(copy: Rearrange, side: int, axes: Sequence[Axis], others: Sequence[Axis]) -> int:
    width = _VECTOR_BYTES // ITEMSIZE[copy.dtype]
    while width > 1 and not _is_vector(copy, side, axes, others, width):
        width //= 2
    return width


def _is_vector(copy: Rearrange, side: int, axes: Sequence[Axis], others: Sequence[Axis], width: int) -> bool:
    """Whether on that side each `width` positions along `axes` are adjacent, aligned, and all present or all absent."""
    length = next((length for length in range(1, len(axes) + 1) if _count(axes[:length]) % width == 0), 0)
    run, rest = axes[:length], [*axes[length:], *others]
    strides = [axis.source if side == SOURCE else axis.destination for axis in (*run, *rest)]
    if not run or strides[:length] != [_count(run[:index]) for index in range(length)]:
        return False
    if math.gcd(copy.starts[side], *strides[length:]) % width:
        return False
    if side == SOURCE and (any(a.filled < a.size for a in run[:-1]) or run[-1].filled * strides[length - 1] % width):
        return False

    def cuts_between_vectors(number: int, window: Window) -> bool:
        first = next((index for index, axis in enumerate(run) if axis.steps[number]), None)
        if first is None:
            return True
        scale = strides[first]
        if [axis.steps[number] * scale for axis in run[first:]] != strides[first:length]:
            return False
        return math.gcd(window.start, window.size, *(axis.steps[number] for axis in rest)) * scale % width == 0

    windows = copy.windows if copy.crops == (side == DESTINATION) else ()
    return all(cuts_between_vectors(number, window) for number, window in enumerate(windows))


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Neighbours that count like one axis as one, which saves a division."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and (last := merged[-1]).filled == last.size:
            carried = [last.size * stride for stride in (last.source, last.destination, *last.steps)]
            if carried == [axis.source, axis.destination, *axis.steps]:
                merged[-1] = dataclasses.replace(last, size=last.size * axis.size, filled=last.size * axis.filled)
                continue
        merged.append(axis)
    return merged
