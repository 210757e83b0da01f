"""Convolutions as matrix products: of the tensors themselves, of patches, or of overlapping windows."""

import math
from collections.abc import Iterator

from autotuned.base.layout import ceil_div
from autotuned.core.epilogue import BIAS, Epilogue
from autotuned.core.sequence import Place
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites.folding import UNROLL, Folding, mirror_image, vector
from autotuned.operators.conv.rewrites.recipe import Recipe, Rewrite
from autotuned.operators.conv.rewrites.reposed import FEW_CHANNELS, LEAST_FLOPS, folded_places, overlaps
from autotuned.operators.matmul.problem import MatmulProblem

_MOST_UNROLLED = 256  # channels that im2col may make
_LONG_REDUCTION, _MOST_SLICES = 1 << 15, 128


class _Product(Rewrite):
    """A form is a folding that unrolls every axis, and may end in ".s8": a weight gradient summed from 8 slices.

    Channels last, there is one product, with a row for each position. Channels first, there is one for each image.
    """

    def recipe(self, conv: Convolution, form: str) -> Recipe | None:
        text, _, count = form.partition(".s")
        folding, recipe = Folding.parse(text), Recipe(conv.dtype)
        if set(folding.axes) != {UNROLL} or conv.groups > 1 or not (folded := folding.fold(conv)):
            return None
        new, slices = folded.conv, int(count) if count.isdecimal() else 1
        bias = conv.epilogue == Epilogue(bias=True) and new.direction == "forward" and new.channels_last
        if (conv.epilogue and not (bias and new.y == folded.y.shape)) or not slices or _positions(new) % slices:
            return None
        first, second, out = folded_places(recipe, folded)
        filters, channels = new.w[:2]

        def product(a: tuple[int, ...], b: tuple[int, ...], transposed: str = "") -> MatmulProblem:
            sides = {"transpose_a": transposed == "a", "transpose_b": transposed == "b"}
            return MatmulProblem(a=a, b=b, bias=bias, dtype=conv.dtype, allow_tf32=conv.allow_tf32, **sides)

        if new.channels_last:
            rows = _positions(new)
            if new.direction == "forward":
                core = product((rows, channels), (channels, filters), "b")
            elif new.direction == "backward_data":
                core = product((rows, filters), (filters, channels))
            else:
                batch = (slices,) * (slices > 1)
                core = product((*batch, filters, rows // slices), (*batch, rows // slices, channels), "a")
                out = recipe.summed(slices, filters * channels, out)
            return recipe.around(core, first, second, out, Place(BIAS) if bias else None)
        images, plane = new.y[0], math.prod(new.y[2:])
        if new.direction == "forward":
            return recipe.around(product((filters, channels), (images, channels, plane)), second, first, out, None)
        if new.direction == "backward_data":
            return recipe.around(product((channels, filters), (images, filters, plane), "a"), second, first, out, None)
        core = product((images, filters, plane), (images, plane, channels), "b")
        return recipe.around(core, first, second, recipe.summed(images, filters * channels, out), None)


class Pointwise(_Product):
    """A 1x1 convolution is a matmul as it lies in memory."""

    name = "pointwise.v1"
    most = 5

    def forms(self, conv: Convolution) -> Iterator[str]:
        if conv.groups == 1 and conv.is_pointwise and conv.flops >= LEAST_FLOPS // 4:
            if conv.channels_last:
                yield from _sliced(conv, _unrolled(conv, 1, True))
            elif _suits_images(conv):
                yield _unrolled(conv, 1, False)


class Patches(_Product):
    """Windows that don't overlap, which includes a 1x1 convolution that is strided, or that needs a copy anyway."""

    name = "patches.v1"

    def forms(self, conv: Convolution) -> Iterator[str]:
        if conv.groups > 1 or conv.flops < LEAST_FLOPS or overlaps(conv):
            return
        aligned = math.gcd(*conv.w[:2]) % vector(conv) == 0
        if not conv.is_pointwise or not (aligned if conv.channels_last else _has_aligned_planes(conv)):
            yield from _copying_forms(conv)
        elif not conv.channels_last and not _suits_images(conv):
            yield _unrolled(conv, vector(conv), True)


class Im2col(_Product):
    """Overlapping windows, written out in full: those of x, or for a gradient those of dy.

    That pays where they have very few channels, or are hardly larger than the tensor on the layer's other side.
    """

    name = "im2col.v1"

    def forms(self, conv: Convolution) -> Iterator[str]:
        if conv.groups > 1 or conv.flops < LEAST_FLOPS or not overlaps(conv):
            return
        for posed in filter(None, (conv, mirror_image(conv))):
            unrolled = math.prod(posed.w[1:])
            if (posed.w[1] <= FEW_CHANNELS and unrolled <= _MOST_UNROLLED) or unrolled <= 2 * posed.w[0]:
                yield from _copying_forms(posed, mirrored=posed is not conv)


def _positions(conv: Convolution) -> int:
    return conv.y[0] * math.prod(conv.y[2:])


def _has_aligned_planes(conv: Convolution) -> bool:
    return math.prod(conv.y[2:]) % vector(conv) == 0


def _suits_images(conv: Convolution) -> bool:
    """A weight gradient for each image must not be much more to write than the images are to read."""
    filters, channels = conv.w[0], math.prod(conv.w[1:])
    small = filters * channels <= 2 * math.prod(conv.y[2:]) * (filters + channels)
    return conv.direction != "backward_weight" or conv.y[0] == 1 or small


def _unrolled(conv: Convolution, multiple: int, channels_last: bool, mirrored: bool = False) -> str:
    return str(Folding((UNROLL,) * conv.rank, multiple, channels_last, mirrored=mirrored))


def _copying_forms(conv: Convolution, mirrored: bool = False) -> Iterator[str]:
    yield from _sliced(conv, _unrolled(conv, vector(conv), True, mirrored))
    # This one leaves y where it is, but is slow where a plane's rows are not aligned.
    if not conv.channels_last and _suits_images(conv) and 2 * math.prod(conv.y[2:]) % vector(conv) == 0:
        yield _unrolled(conv, vector(conv), False, mirrored)


def _sliced(conv: Convolution, form: str) -> Iterator[str]:
    """A small weight gradient over very many positions has too few tiles to fill a device."""
    yield form
    positions = _positions(conv)
    if conv.direction == "backward_weight" and positions >= _LONG_REDUCTION:
        tiles = ceil_div(conv.w[0], 128) * ceil_div(math.prod(conv.w[1:]), 128)
        slices = max((count for count in range(1, _MOST_SLICES // tiles + 1) if positions % count == 0), default=1)
        if slices > 2:
            yield f"{form}.s{slices}"
