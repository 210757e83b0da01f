"""Moving a convolution's positions and taps into its channels.

One word for each spatial axis says what becomes of it:

- "k" keeps it.
- "u" unrolls it: each position gets all the taps that it reads as channels, and the filter has one tap left.
- A number n cuts it into blocks of n strides, which become channels, as do the n outputs of a block. The new filter has
  stride 1.
- "j" and a number n joins n outputs likewise but leaves x alone: the new filter is wider, with n times the stride.

Only the last axis joins outputs.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError
from autotuned.base.layout import Shape, ceil_div
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites.packing import Packing, Part

KEEP, UNROLL, JOIN = "k", "u", "j"
_WRITTEN = re.compile(r"((?:[ku1]x){0,2}(?:[ku]|j?[1-9]\d?))\.c(1|2|4|8|16|32|64)\.(nhwc|nchw)(?:\.g([1-9]\d?))?(\.m)?")


@dataclass(frozen=True)
class Folded:
    """The new convolution, and how each of its tensors holds the old one's."""

    conv: Convolution
    x: Packing
    w: Packing
    y: Packing
    swapped: bool  # the old FIRST is the new SECOND


@dataclass(frozen=True)
class _Fold:
    """One spatial axis. Each tensor has a part that stays spatial, and may have one that joins the channels."""

    x: Part
    w: Part
    y: Part
    x_channel: Part | None = None
    w_channel: Part | None = None
    joined: int = 1
    x_start: int = 0
    w_start: int = 0
    geometry: tuple[int, int, int] = (1, 0, 1)  # the new stride, padding and dilation


@dataclass(frozen=True)
class Folding:
    """Written as "1x4.c16.nhwc": the axes, the multiple that each group's channels are padded to, and the layout.

    ".g4" may follow, which merges every 4 groups into one, and ".m", which starts from the mirror image.
    """

    axes: tuple[str, ...]
    multiple: int = 1
    channels_last: bool = True
    merged: int = 1
    mirrored: bool = False

    def __str__(self) -> str:
        extras = f".g{self.merged}" * (self.merged > 1) + ".m" * self.mirrored
        return f"{'x'.join(self.axes)}.c{self.multiple}.{'nhwc' if self.channels_last else 'nchw'}{extras}"

    @classmethod
    def parse(cls, text: str) -> "Folding":
        if not (found := _WRITTEN.fullmatch(text)):
            raise BackendError(f"{text!r} names no form of a convolution")
        return cls(tuple(found[1].split("x")), int(found[2]), found[3] == "nhwc", int(found[4] or 1), bool(found[5]))

    def fold(self, original: Convolution) -> Folded | None:
        """None where this folding would compute something else."""
        conv = mirror_image(original) if self.mirrored else original
        if not conv or not self._applies_to(conv):
            return None
        folds = [_fold_axis(conv, axis, how) for axis, how in enumerate(self.axes, 2)]

        def channels(count: int, parts: Sequence[Part | None]) -> list[Part]:
            """In the order that they have in memory already, which keeps the copies' runs long."""
            taps = [part for part in parts if part]
            return _padded([*taps, Part(1, count)] if conv.channels_last else [Part(1, count), *taps], self.multiple)

        def packed(shape: Shape, starts: list[int], *groups: list[Part]) -> tuple[Shape, Packing]:
            outer, inner, spatial = groups
            parts = (*outer, *spatial, *inner) if self.channels_last else (*outer, *inner, *spatial)
            new_shape = (_size(outer), _size(inner), *(part.size for part in spatial))
            return new_shape, Packing(shape, conv.strides(shape), (0, 0, *starts), parts, conv.dtype)

        batch, last, joined = [Part(0, conv.x[0])], conv.rank + 1, folds[-1].joined
        # Padding the filters costs a copy of y, so they get no more than 16 bytes' worth.
        filters = _padded([Part(1, conv.y[1])], max(1, min(self.multiple, vector(conv)) // math.gcd(joined, 8)))[0]
        outputs = [Part(last, joined), filters]
        w_filters = [Part(last, joined, -conv.stride[-1], repeats=True), dataclasses.replace(filters, axis=0)]
        if self.merged > 1:
            w_filters = _block_diagonal(conv, self.merged)
        x_channels = channels(conv.x[1], [fold.x_channel for fold in folds])
        w_channels = channels(conv.w[1] * self.merged, [fold.w_channel for fold in folds])
        if conv.groups > 1 and self.multiple > 1:
            x_channels, w_filters, outputs = (
                _padded_groups(axis, count, conv.groups, self.multiple)
                for axis, count in ((1, conv.x[1]), (0, conv.w[0]), (1, conv.y[1]))
            )
        x, x_packing = packed(conv.x, [f.x_start for f in folds], batch, x_channels, [f.x for f in folds])
        w, w_packing = packed(conv.w, [f.w_start for f in folds], w_filters, w_channels, [f.w for f in folds])
        y, y_packing = packed(conv.y, [0] * conv.rank, batch, outputs, [f.y for f in folds])
        stride, padding, dilation = zip(*(fold.geometry for fold in folds), strict=True)
        groups = conv.groups // self.merged
        new = Convolution(
            conv.direction, x, w, y, stride, padding, dilation, groups, conv.dtype, self.channels_last, conv.allow_tf32
        )
        if self.mirrored:
            w_packing = _flipped(w_packing, original)
        return Folded(new, x_packing, w_packing, y_packing, self.mirrored and conv.direction == "backward_weight")

    def _applies_to(self, conv: Convolution) -> bool:
        if len(self.axes) != conv.rank or conv.groups % self.merged:
            return False
        if conv.groups > 1 and (set(self.axes) != {KEEP} or min(self.multiple, self.merged) > 1):
            return False
        for how, taps, stride, dilation in zip(self.axes, conv.w[2:], conv.stride, conv.dilation, strict=True):
            dilated = dilation > 1 and taps > 1
            # Unrolled windows that overlap would have to be added up.
            if how == UNROLL and conv.direction == "backward_data" and (dilated or taps > stride):
                return False
            if how not in (KEEP, UNROLL) and dilated:
                return False
        return True


def mirror_image(conv: Convolution) -> Convolution | None:
    """A gradient with stride 1, with x and y in each other's place and the filter flipped."""
    axes = zip(conv.w[2:], conv.dilation, conv.padding, strict=True)
    padding = tuple((taps - 1) * dilation - before for taps, dilation, before in axes)
    if conv.direction == "forward" or conv.groups > 1 or set(conv.stride) != {1} or min(padding) < 0:
        return None
    direction = "forward" if conv.direction == "backward_data" else conv.direction
    w = (conv.w[1], conv.w[0], *conv.w[2:])
    return dataclasses.replace(conv, direction=direction, x=conv.y, w=w, y=conv.x, padding=padding)


def _flipped(packing: Packing, original: Convolution) -> Packing:
    """The mirror image's filter, as it lies in the original's."""
    filters, channels, *spatial = original.strides(original.w)
    origin = sum((taps - 1) * stride for taps, stride in zip(original.w[2:], spatial, strict=True))
    return dataclasses.replace(packing, strides=(channels, filters, *(-stride for stride in spatial)), origin=origin)


def _padded_groups(axis: int, count: int, groups: int, multiple: int) -> list[Part]:
    each = count // groups
    return [Part(axis, groups, each), Part(axis, each, padding=-each % multiple)]


def _block_diagonal(conv: Convolution, merged: int) -> list[Part]:
    """The filters of each old group, shifted to that group's channels within the new one."""
    filters = conv.w[0] // conv.groups
    within = Part(1, merged, -conv.w[1], skew=filters * math.prod(conv.w[1:]))
    return [Part(0, conv.groups // merged, merged * filters), within, Part(0, filters)]


def vector(conv: Convolution) -> int:
    """The elements in 16 bytes, which is what tensor cores' kernels load at once."""
    return 16 // ITEMSIZE[conv.dtype]


def _size(parts: Sequence[Part]) -> int:
    return math.prod(part.size for part in parts)


def _fold_axis(conv: Convolution, axis: int, how: str) -> _Fold:
    size, taps, positions = conv.x[axis], conv.w[axis], conv.y[axis]
    stride, padding, dilation = conv.stride[axis - 2], conv.padding[axis - 2], conv.dilation[axis - 2]
    if how == KEEP:
        return _Fold(Part(axis, size), Part(axis, taps), Part(axis, positions), geometry=(stride, padding, dilation))
    if how == UNROLL:
        return _Fold(
            x=Part(axis, positions, stride, cover=ceil_div(size + padding, stride)),
            w=Part(axis, 1),
            y=Part(axis, positions),
            x_channel=Part(axis, taps, dilation if taps > 1 else 1, cover=stride),
            w_channel=Part(axis, taps),
            x_start=-padding,
        )
    joined = int(how.removeprefix(JOIN))
    block, reach = joined * stride, (joined - 1) * stride + taps
    new_taps, new_positions = ceil_div(reach, block), ceil_div(positions, joined)
    if how.startswith(JOIN):
        y = Part(axis, new_positions, joined)
        return _Fold(Part(axis, size), Part(axis, reach), y, joined=joined, geometry=(block, padding, 1))
    # The filter's spare taps go in front as far as that aligns the blocks, which lets the copies move wider units.
    spare = max(range(new_taps * block - reach + 1), key=lambda extra: math.gcd(padding + extra, 8))
    return _Fold(
        x=Part(axis, new_positions + new_taps - 1, block, cover=ceil_div(size + padding + spare, block)),
        w=Part(axis, new_taps, block),
        y=Part(axis, new_positions, joined),
        x_channel=Part(axis, block),
        w_channel=Part(axis, block),
        joined=joined,
        x_start=-padding - spare,
        w_start=-spare,
    )


def _padded(parts: Sequence[Part], multiple: int) -> list[Part]:
    """With the fewest zeros that make their product a multiple of a power of two; sooner in the outer parts."""
    options = []
    for doubled in itertools.combinations_with_replacement(range(len(parts)), multiple.bit_length() - 1):
        options.append([part.used + -part.used % (1 << doubled.count(index)) for index, part in enumerate(parts)])
    sizes = min(options, key=math.prod)
    return [dataclasses.replace(part, padding=size - part.used) for part, size in zip(parts, sizes, strict=True)]
