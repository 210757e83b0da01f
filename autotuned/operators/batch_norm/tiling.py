"""Ways to spread a batch norm over a GPU. kernels.cu and walks.cuh explain the terms."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from autotuned.base.dtypes import ITEMSIZE, accumulator
from autotuned.base.layout import ceil_div
from autotuned.operators.batch_norm.problem import BatchNormProblem

# As in kernels.cu, whose registers leave room for at least this many threads on a multiprocessor.
_MOST_THREADS = 512
_LOADS_IN_FLIGHT = 8
_SUMS_FIELDS, _LINE_FIELDS = 3, 4

_LEAST_THREADS = 64
# Loads in flight occupy L1, which is what shared memory leaves over.
_L1_RESERVE = 32 * 1024
_DRIVER_SHARED_BYTES = 1024
# A block gets through this much input in about the time that a second launch takes.
_BYTES_WORTH_A_LAUNCH = 128 * 1024


@dataclass(frozen=True)
class Tiling:
    """The tensor is a matrix of `rows`, each of which is `fold` times all channels, each `plane` elements long."""

    problem: BatchNormProblem
    walk: str  # "columns", "elements" (columns without vectors) or "planes"
    plane: int
    fold: int = 1
    tile_channels: int = 1
    threads: int = _MOST_THREADS
    parts: int = 1
    held: int = 0

    def __str__(self) -> str:
        return f"{self.walk}-c{self.tile_channels}-t{self.threads}-p{self.parts}-h{self.held}"

    @property
    def width(self) -> int:
        return 1 if self.walk == "elements" else _vector(self.problem)

    @property
    def rows(self) -> int:
        return self.problem.reduction_length // (self.plane * self.fold)

    @property
    def tiles(self) -> int:
        return ceil_div(self.problem.input[1], self.tile_channels)

    @property
    def tile_columns(self) -> int:
        return 1 if self.walk == "planes" else self.fold * self.tile_channels * self.plane // self.width

    @property
    def body(self) -> int:
        """The aligned vectors in a plane, wherever it starts."""
        return max(0, self.plane - self.width + math.gcd(self.plane, self.width)) // self.width

    @property
    def items(self) -> int:
        return self.rows * self.body if self.walk == "planes" else self.rows

    @property
    def stride(self) -> int:
        return self.parts * (self.threads // self.tile_columns)

    @property
    def batches(self) -> int:
        """The most that a thread loads."""
        return ceil_div(self.items * _inputs(self.problem), self.stride * _LOADS_IN_FLIGHT)

    @property
    def batch_bytes(self) -> int:
        return self.threads * _LOADS_IN_FLIGHT * self.width * ITEMSIZE[self.problem.dtype]

    @property
    def tile_bytes(self) -> int:
        """Of input."""
        problem = self.problem
        return problem.reduction_length * self.tile_channels * ITEMSIZE[problem.dtype] * _inputs(problem)

    @property
    def workspace(self) -> int:
        if self.parts == 1 or not needs_sums(self.problem):
            return 0
        return self.parts * self.problem.input[1] * _SUMS_FIELDS * ITEMSIZE[accumulator(self.problem.dtype)]

    def shared_bytes(self, sums: bool) -> int:
        lanes = self.width if sums and self.walk != "planes" else 1
        scratch = self.threads * max(lanes * _SUMS_FIELDS, _LINE_FIELDS) * ITEMSIZE[accumulator(self.problem.dtype)]
        return self.held * self.batch_bytes + scratch


def needs_sums(problem: BatchNormProblem) -> bool:
    return bool(problem.training) or problem.direction == "backward"


def is_hopeless(tiling: Tiling, processors: int) -> bool:
    """A few blocks with much to do, which are offered only because they need no workspace."""
    few = tiling.parts == 1 and 4 * tiling.tiles < processors
    return few and needs_sums(tiling.problem) and tiling.tile_bytes > 8 * _BYTES_WORTH_A_LAUNCH


def _vector(problem: BatchNormProblem) -> int:
    return 16 // ITEMSIZE[problem.dtype]


def _inputs(problem: BatchNormProblem) -> int:
    return 1 if problem.direction == "forward" else 2


def _channels_last_tiles(problem: BatchNormProblem) -> list[Tiling]:
    channels, vector = problem.input[1], _vector(problem)
    fold = vector // math.gcd(channels, vector)
    if fold == 1:
        # Narrow tiles leave fewer partial sums to merge, but should not cut through 128-byte lines.
        large = problem.reduction_length * channels // vector > 1 << 21
        walk, width, spans = "columns", vector, (32, 8, 4) if large and channels % (8 * vector) else (8, 32, 4)
    elif problem.reduction_length % fold == 0 and channels <= _MOST_THREADS // 2:
        return [Tiling(problem, "columns", 1, fold, channels)]
    else:
        walk, width, spans = "elements", 1, (64, 256, 16)
    tiles = []
    for span in (*spans, 2, 1):
        columns = ceil_div(channels // width, ceil_div(channels // width, span))
        columns += columns % 2 if 1 < columns < channels // width else 0  # whole 32-byte sectors
        tiles.append(Tiling(problem, walk, 1, tile_channels=columns * width))
    return tiles


def _channels_first_tiles(problem: BatchNormProblem, plane: int) -> list[Tiling]:
    channels, vector = problem.input[1], _vector(problem)
    planes = Tiling(problem, "planes", plane)
    walk, together = "columns", vector // math.gcd(plane, vector)
    if together == 1 and plane >= 16 * vector:
        return [planes]
    if channels % together:
        walk, together = "elements", 1
    narrowest = Tiling(problem, walk, plane, tile_channels=together)
    if narrowest.tile_columns > (_MOST_THREADS if walk == "columns" else 16 * vector):
        return [planes]
    groups = [min(max(1, span // narrowest.tile_columns), channels // together) for span in (32, 128)]
    tiles = [dataclasses.replace(narrowest, tile_channels=together * group) for group in groups]
    tiles = [tile for tile in tiles if tile.tile_channels <= _MOST_THREADS]
    # Planes makes more tiles, but takes the edges of each plane slowly.
    return [*tiles, planes] if planes.body >= 16 or plane % vector == 0 else tiles


def _with_threads(tile: Tiling, most: int) -> Tiling:
    """At most `most` where the tile allows it, and no more than have work."""
    wanted = min(most, tile.items * tile.tile_columns * _inputs(tile.problem) // 4)
    threads = max(wanted, tile.tile_columns, tile.tile_channels, _LEAST_THREADS)
    return dataclasses.replace(tile, threads=1 << (threads - 1).bit_length())


def _split(tile: Tiling, processors: int, threads: int, waves: int = 1) -> Tiling:
    tile = _with_threads(tile, threads)
    blocks = waves * processors * (_MOST_THREADS // tile.threads)
    return dataclasses.replace(tile, parts=max(1, min(blocks // tile.tiles, 2 * tile.batches - 1)))


def _holding(tile: Tiling, processors: int, shared_bytes: int) -> Tiling:
    """With as many batches held as fit in a block's share of a multiprocessor."""
    neighbours = min(_MOST_THREADS // tile.threads, ceil_div(tile.tiles, processors))
    share = (shared_bytes - _L1_RESERVE) // neighbours - _DRIVER_SHARED_BYTES
    fitting = (share - tile.shared_bytes(sums=True)) // tile.batch_bytes
    return dataclasses.replace(tile, held=max(0, min(fitting, tile.batches - 1)))


def _whole_tilings(tiles: list[Tiling], processors: int, shared_bytes: int) -> Iterator[Tiling]:
    """One block for each tile."""
    enough = [tile for tile in tiles if 2 * tile.tiles >= processors]
    chosen = enough[:2] or sorted(tiles, key=lambda tile: (tile.walk == "planes", -tile.tiles))[:2]
    first, crowded = chosen[0], chosen[0].tiles > processors
    # Blocks that share a multiprocessor cover each other's pauses, but have less of its memory and of L2.
    thread_counts = (256, 512, 128) if crowded else (512,)
    for tile, threads in [*((first, count) for count in thread_counts), (chosen[-1], thread_counts[0])]:
        yield _holding(_with_threads(tile, threads), processors, shared_bytes)
    if crowded:
        yield _with_threads(first, 256)


def tilings(problem: BatchNormProblem, processors: int, shared_bytes: int) -> list[Tiling]:
    """The likeliest first. At least one needs no workspace."""
    plane = 1 if problem.channels_last else math.prod(problem.input[2:])
    tiles = _channels_last_tiles(problem) if plane == 1 else _channels_first_tiles(problem, plane)
    first = tiles[0]
    shapes = [(tile, 512, 1) for tile in tiles[:3]] + [(first, 256, 1), (first, 512, 2)]
    if plane > 1:
        shapes += [(first, 256, 4), (first, 128, 1)]
    if not needs_sums(problem):
        shapes = [(first, 256, 16), *shapes]
    split = [_split(tile, processors, threads, waves) for tile, threads, waves in shapes]
    if not needs_sums(problem):
        return list(dict.fromkeys(split))
    split = [tiling for tiling in split if tiling.parts > 1]
    whole = list(_whole_tilings(tiles, processors, shared_bytes))
    fills = 3 * whole[0].tiles >= 2 * processors and (plane > 1 or whole[0].tile_columns >= 8)
    if fills or whole[0].tile_bytes <= _BYTES_WORTH_A_LAUNCH:
        return list(dict.fromkeys(whole + split))
    # A few blocks cannot win on a large tensor, and are slow to time.
    return list(dict.fromkeys(split + (whole if 4 * whole[0].tiles >= processors else whole[:1])))
