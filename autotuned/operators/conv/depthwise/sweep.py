"""A depthwise convolution as sweep.cuh sees it, and what both layouts share."""

import ctypes
import math
import re
from dataclasses import astuple, dataclass

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError
from autotuned.base.layout import ceil_div
from autotuned.core.epilogue import Epilogue
from autotuned.devices.cuda.modules import Argument, Source, constant
from autotuned.operators.conv.convolution import Convolution

KERNEL = "depthwise"
THREADS = 128
WARP = 32
# The registers that a thread may have, for each number of blocks on a multiprocessor.
_REGISTERS_BY_BLOCKS = {4: 128, 3: 168, 2: 255}
_ADDRESS_REGISTERS = 22
_MOST_TAPS = 81
_MOST_SPAN = 63
_MOST_STRIDE = 3
# These keep all offsets within an image, and the count of a batch's pixels or planes, in 32 bits.
_MOST_PADDING = 64
_MOST_CHANNELS = 1 << 20
_MOST_COUNTED = 1 << 30


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def even_share(size: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most` that cover `size`."""
    return ceil_div(size, ceil_div(size, most))


def integers(*values: int) -> Argument:
    """A structure of ints."""
    return constant((ctypes.c_int * len(values))(*values))


@dataclass(frozen=True)
class Config:
    vector: int  # a thread's channels
    columns: int  # a thread's columns of output
    rows: int  # a thread's rows of output
    waves: int  # the grid is at most this many times what the GPU holds at once

    def __str__(self) -> str:
        return "v{}c{}r{}w{}".format(*astuple(self))

    @classmethod
    def parse(cls, detail: str) -> "Config":
        if not (numbers := re.fullmatch(r"v([124])c([1-9]\d?)r([1-9]\d*)w([1-9]\d?)", detail)):
            raise BackendError(f"{detail!r} names no depthwise kernel")
        return cls(*map(int, numbers.groups()))


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int]
    threads: int
    shared_bytes: int
    tiling: Argument
    parts: int  # how many sums of the whole filter a weight gradient leaves to be added up


@dataclass(frozen=True)
class Axis:
    """Output o meets input i through the tap i * up + padding - o * down."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    padding: int = 0
    up: int = 1
    down: int = 1

    def span(self, outputs: int) -> int:
        """The inputs that some outputs depend on, the first of them at a multiple of `up`."""
        return ((outputs - 1) * self.down + self.taps - 1 - self.padding % self.up) // self.up + 1


@dataclass(frozen=True)
class Sweep:
    conv: Convolution
    height: Axis
    width: Axis

    @classmethod
    def of(cls, conv: Convolution) -> "Sweep | None":
        """None for whatever the kernels can't compute."""
        if not _is_depthwise(conv) or not _is_within_limits(conv):
            return None
        axes = [
            Axis(y, x, taps, taps - 1 - padding, up=stride)
            if conv.direction == "backward_data"
            else Axis(x, y, taps, padding, down=stride)
            for x, y, taps, padding, stride in zip(
                conv.x[2:], conv.y[2:], conv.w[2:], conv.padding, conv.stride, strict=True
            )
        ]
        return cls(conv, *[Axis(), *axes][-2:])

    @property
    def images(self) -> int:
        return self.conv.x[0]

    @property
    def channels(self) -> int:
        return self.conv.groups

    @property
    def taps(self) -> int:
        return self.height.taps * self.width.taps

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.conv.dtype]

    @property
    def is_weight_gradient(self) -> bool:
        return self.conv.direction == "backward_weight"

    @property
    def live_rows(self) -> int:
        """The rows of output that one step touches."""
        return ceil_div(self.height.taps, self.height.down)

    def strips(self, columns: int) -> int:
        return ceil_div(self.width.outputs, columns)

    def segments(self, rows: int) -> int:
        return ceil_div(self.height.outputs, rows)

    def best_columns(self, *choices: int) -> int:
        """Of some strip widths, given in inputs for a data gradient, the first that overhangs the least."""
        widths = [choice * self.width.up for choice in choices]
        return min(widths, key=lambda columns: self.strips(columns) * columns)

    def even_rows(self, most: int) -> int:
        """The height of equal segments, each of which starts at the same tap."""
        return min(round_up(even_share(self.height.outputs, most), self.height.up), self.height.outputs)

    def blocks(self, vector: int, columns: int) -> int:
        """How many blocks the registers of a multiprocessor should hold; 0 if a thread's work does not fit."""
        span, rows = self.width.span(columns), self.live_rows - self.height.up
        if self.height.down > 1 or (self.is_weight_gradient and self.live_rows <= 3):
            rows += 1
        registers = _ADDRESS_REGISTERS + vector * (self.taps + rows * columns + span)
        if self.conv.channels_last:
            registers += ceil_div(vector * self.itemsize, 4) * (span + columns * self.is_weight_gradient)
        fitting = [blocks for blocks, most in _REGISTERS_BY_BLOCKS.items() if registers <= most]
        return max(fitting) if fitting and span <= _MOST_SPAN else 0

    def allows(self, config: Config) -> bool:
        return (
            self.channels % config.vector == 0
            and config.columns % self.width.up == 0
            and (config.rows % self.height.up == 0 or config.rows == self.height.outputs)
            and config.rows <= self.height.outputs
            and self.blocks(config.vector, config.columns) > 0
        )

    def source(self, config: Config) -> Source:
        """At stride 1, the forward pass and the data gradient share theirs."""
        return Source.beside(
            __file__,
            f"{'pixels' if self.conv.channels_last else 'planes'}.cu",
            T=self.conv.dtype,
            WEIGHT_GRADIENT=int(self.is_weight_gradient),
            TAPS_H=self.height.taps,
            TAPS_W=self.width.taps,
            UP_H=self.height.up,
            UP_W=self.width.up,
            DOWN_H=self.height.down,
            DOWN_W=self.width.down,
            PHASE=self.width.padding % self.width.up,
            VECTOR=config.vector,
            COLUMNS=config.columns,
            THREADS=THREADS,
            BLOCKS=self.blocks(config.vector, config.columns),
        )

    def course(self, rows: int) -> tuple[int, int, int]:
        """The top segment's first step, by its oldest row of output and its first of input, and the number of steps."""
        axis = self.height
        lead = axis.taps - axis.down - axis.padding
        row = 1 - self.live_rows
        row += -(row + lead) % axis.up
        first_input = (row * axis.down + lead) // axis.up
        if rows < axis.outputs:
            return row, first_input, ceil_div(rows - row, axis.up)
        # With one segment, all threads agree on which steps would read nothing but padding.
        skipped = max(0, min(-first_input // axis.down, -row // axis.up))
        row, first_input = row + skipped * axis.up, first_input + skipped * axis.down
        return row, first_input, min(ceil_div(rows - row, axis.up), ceil_div(axis.inputs - first_input, axis.down))

    def geometry(self, config: Config) -> Argument:
        height, width = self.height, self.width
        sizes = (self.images, self.channels, height.inputs, width.inputs, height.outputs, width.outputs)
        flipped = self.conv.direction == "backward_data"
        strips, course = self.strips(config.columns), self.course(config.rows)
        return integers(*sizes, height.padding, width.padding, flipped, strips, config.rows, *course)


def _is_depthwise(conv: Convolution) -> bool:
    return (
        conv.groups == conv.x[1] == conv.y[1]
        and conv.rank <= 2
        and conv.dtype != "float64"
        and all(dilation == 1 for dilation in conv.dilation)
        and conv.epilogue in (Epilogue(), Epilogue(bias=conv.direction != "backward_weight"))
    )


def _is_within_limits(conv: Convolution) -> bool:
    positions = max(math.prod(conv.x[2:]), math.prod(conv.y[2:]))
    counted = (positions * conv.groups * ITEMSIZE[conv.dtype], conv.x[0] * positions, conv.x[0] * conv.groups)
    return (
        math.prod(conv.w[2:]) <= _MOST_TAPS
        and all(stride <= min(taps, _MOST_STRIDE) for stride, taps in zip(conv.stride, conv.w[2:], strict=True))
        and max(map(abs, (*conv.padding, *conv.padding_after))) <= _MOST_PADDING
        and conv.groups <= _MOST_CHANNELS
        and max(counted) <= _MOST_COUNTED
    )
