"""Our kernels for chains around a batch norm or a group norm, as candidates. lines.cu explains the terms."""

import ctypes
import math
from collections.abc import Iterator
from typing import NamedTuple

from autotuned._native.cuda import Launch
from autotuned.base.layout import ceil_div, names_channels_last
from autotuned.core.plan import Plan, aligned
from autotuned.devices.cuda.kernels.divisor import Divisor
from autotuned.devices.cuda.modules import KernelPlan, Module, Source, constant, scalar, workspace_at
from autotuned.devices.cuda.tiled_family import TiledFamily
from autotuned.operators.chain.links import longest_run, operands_of, source_of
from autotuned.operators.chain.problem import ChainProblem

_THREADS, _WARP, _SUMS_BYTES, _SLOPES_BYTES = 256, 32, 12, 8  # as in lines.cu
_LEAST_ITEMS = 4  # for a thread
_FEW_ITEMS = 32  # a thread gets through these in about the time that two more launches take


class _Geometry(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("lines", "statistics", "count", "pitch")),
        *((name, Divisor) for name in ("channels", "statistic_lines", "plane")),
        *((name, ctypes.c_int) for name in ("items", "tile_lines", "line_threads", "parts")),
        *((name, ctypes.c_int) for name in ("training", "sums", "concludes", "applies")),
    )


class _Tiling(NamedTuple):
    chain: ChainProblem
    columns: bool
    run: int
    tile_lines: int = 1
    parts: int = 1

    @property
    def lines(self) -> int:
        return self.chain.input[1] * (1 if self.chain.norm == "batch" else self.chain.input[0])

    @property
    def items(self) -> int:
        return math.prod(self.chain.input) // (self.lines * (1 if self.columns else self.run))

    @property
    def tiles(self) -> int:
        return ceil_div(self.lines, self.tile_lines)

    @property
    def line_threads(self) -> int:
        return _THREADS // (self.tile_lines // self.run if self.columns else self.tile_lines)


class LinesFamily(TiledFamily[ChainProblem, _Tiling]):
    name = "chain_lines.v1"
    kind = ChainProblem

    def _can_compute(self, computation: ChainProblem) -> bool:
        return computation.norm != "layer"

    def tilings(self, computation: ChainProblem) -> dict[str, _Tiling]:
        plane = math.prod(computation.input[2:])
        columns = computation.norm == "batch" and (plane == 1 or names_channels_last(computation.layout))
        plain = _Tiling(computation, columns, longest_run(computation, computation.input[1] if columns else plane))
        found = self._across_columns(plain) if columns else self._along_planes(plain)
        return {f"l{tiling.tile_lines}p{tiling.parts}": tiling for tiling in found}

    def _across_columns(self, plain: _Tiling) -> Iterator[_Tiling]:
        def spanning(most: int) -> _Tiling:
            runs = plain.lines // plain.run
            span = ceil_div(runs, ceil_div(runs, most))
            return plain._replace(tile_lines=plain.run * (span + span % 2 * (1 < span < runs)))  # whole sectors

        for span, blocks in ((32, 2), (32, 3), (32, 6), (8, 2), (8, 3)):
            yield self._split(spanning(span), blocks)
        yield from filter(self._is_worth_one_launch, map(spanning, (4, 2)))

    def _along_planes(self, plain: _Tiling) -> Iterator[_Tiling]:
        def sharing(items_a_thread: int) -> _Tiling:
            threads = 1 << (ceil_div(plain.items, items_a_thread) - 1).bit_length()
            return plain._replace(tile_lines=_THREADS // min(max(threads, 4), _THREADS))

        for items_a_thread, blocks in ((16, 6), (16, 2), (16, 3), (8, 24)):
            yield self._split(sharing(items_a_thread), blocks)
        yield from filter(self._is_worth_one_launch, [sharing(_LEAST_ITEMS)])

    def _split(self, tiling: _Tiling, blocks_a_processor: int) -> _Tiling:
        """Two or three blocks run on a multiprocessor at once, by the chain's registers."""
        blocks = blocks_a_processor * self._device.processors
        most = tiling.items // (tiling.line_threads * _LEAST_ITEMS)
        return tiling._replace(parts=max(1, min(blocks // tiling.tiles, most)))

    def _is_worth_one_launch(self, tiling: _Tiling) -> bool:
        return 3 * tiling.tiles >= self._device.processors or tiling.items <= _FEW_ITEMS * tiling.line_threads

    def source(self, tiling: _Tiling) -> Source:
        return source_of(tiling.chain, "lines.cu", tiling.run, COLUMNS=int(tiling.columns))

    def _plan(self, module: Module, tiling: _Tiling) -> Plan:
        chain, (channels, *plane) = tiling.chain, tiling.chain.input[1:]
        slopes_bytes = 0 if chain.is_forward else aligned(chain.statistics * _SLOPES_BYTES)
        memory = [*operands_of(chain), workspace_at(slopes_bytes), workspace_at()]
        runs = 1 if tiling.columns else math.prod(plane) // tiling.run
        pitch = channels * (1 if tiling.columns else runs * tiling.run)
        sizes = [tiling.lines, chain.statistics, chain.reduction_length, pitch]
        sizes += map(Divisor, (channels, tiling.lines // chain.statistics, runs))  # type: ignore[arg-type]
        sizes += [tiling.items, tiling.tile_lines, tiling.line_threads, tiling.parts, chain.training]

        def run_pass(sums: bool = False, concludes: bool = False, applies: bool = False) -> Launch:
            arguments = [*memory, constant(_Geometry(*sizes, sums, concludes, applies)), *map(scalar, range(3))]
            return module.launch("pass", [tiling.tiles, tiling.parts if sums or applies else 1], [_THREADS], arguments)

        waits = chain.is_forward and chain.adds
        if chain.norm == "batch" and (tiling.parts == 1 or not chain.training):
            first, partial_bytes = [run_pass(chain.training, True, not waits)], 0
        else:
            grid = [ceil_div((chain.statistics + channels) * _WARP, _THREADS)]
            arguments = [*memory, constant(_Geometry(*sizes)), scalar(0), scalar(1)]
            first = [run_pass(sums=True), module.launch("conclude", grid, [_THREADS], arguments)]
            first += [run_pass(applies=True)] * (not waits)
            partial_bytes = tiling.lines * tiling.parts * _SUMS_BYTES
        stages = [KernelPlan(module, first), KernelPlan(module, [run_pass(applies=True)] * waits)]
        return KernelPlan(module, stages, slopes_bytes + partial_bytes)
