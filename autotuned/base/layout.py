"""Channels first and channels last. Shapes are always N, C, spatial; only strides differ."""

from collections.abc import Sequence

from autotuned.base.errors import ArgumentError

Shape = tuple[int, ...]

_NAMES = {2: ("NC", "NC"), 3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
_IS_CHANNELS_LAST = {name: last for names in _NAMES.values() for name, last in zip(names, (False, True), strict=True)}
_IS_CHANNELS_LAST |= {"NC": False, "NCL": False, "NLC": True, "CHANNELS_FIRST": False, "CHANNELS_LAST": True}


def ceil_div(size: int, part: int) -> int:
    return -(-size // part)


def layout_name(ndim: int, channels_last: bool) -> str:
    return _NAMES[ndim][channels_last]


def names_channels_last(layout: object) -> bool:
    """Whether a layout's name, for any number of dimensions, puts the channels last."""
    if not isinstance(layout, str) or layout.upper() not in _IS_CHANNELS_LAST:
        raise ArgumentError(f"layout is {layout!r}; use NCHW or NHWC (NCW or NWC in 1D, NCDHW or NDHWC in 3D)")
    return _IS_CHANNELS_LAST[layout.upper()]


def dense_strides(shape: Sequence[int], channels_last: bool = False) -> Shape:
    """Strides in elements."""
    inner_first = list(reversed(range(len(shape))))
    if channels_last and len(shape) > 2:
        inner_first = [1, *inner_first[:-2], 0]
    strides, step = [0] * len(shape), 1
    for axis in inner_first:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def same_memory(shape: Sequence[int], strides: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two sets of strides put every element in the same place."""
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, other, strict=True))


def reads_as_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool | None:
    """The layout that strides suggest, dense or not; None where both would be the same."""
    spatial = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1 and stride]
    if not spatial or shape[1] <= 1 or strides[1] == 0:
        return None
    return abs(strides[1]) < min(spatial)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
