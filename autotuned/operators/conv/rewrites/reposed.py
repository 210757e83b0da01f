"""Convolutions as other convolutions, which the device's kernels run better."""

import math
from collections.abc import Iterator

from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.plan import Task
from autotuned.core.sequence import Place
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites.folding import JOIN, KEEP, UNROLL, Folded, Folding, mirror_image, vector
from autotuned.operators.conv.rewrites.recipe import Recipe, Rewrite

# A smaller convolution is over in the time that one more launch takes.
LEAST_FLOPS = 20_000_000
FEW_CHANNELS = 8
_LARGE_FILTER = 25
_MOST_JOINED_FILTERS = 512
_WIDEST_GROUP = 64
_LONGEST_STRIDE = 8  # that a GPU's tensor memory accelerator takes


def folded_places(recipe: Recipe, folded: Folded) -> tuple[Place, Place, Place]:
    """Adds the copies, and returns where the new convolution's FIRST, SECOND and OUT are."""
    first, second, out = {
        "forward": (folded.x, folded.w, folded.y),
        "backward_data": (folded.y, folded.w, folded.x),
        "backward_weight": (folded.y, folded.x, folded.w),
    }[folded.conv.direction]
    one, other = map(Place, (SECOND, FIRST) if folded.swapped else (FIRST, SECOND))
    return recipe.packed(first, one), recipe.packed(second, other), recipe.unpacked(out, Place(OUT))


class _Reposed(Rewrite):
    """A form is a folding."""

    multiplies_by_zeros = True  # that the filter did not have, and that meet the data

    def suits(self, task: Task[Convolution]) -> bool:
        """A CPU's library blocks and pads the channels by itself."""
        return task.device.name != "cpu" or task.exhaustive

    def recipe(self, conv: Convolution, form: str) -> Recipe | None:
        if conv.epilogue or not (folded := Folding.parse(form).fold(conv)):
            return None
        recipe = Recipe(conv.dtype)
        if self.multiplies_by_zeros:
            recipe.repaired(conv)
        return recipe.around(folded.conv, *folded_places(recipe, folded), None, None)


class SpaceToDepth(_Reposed):
    """Blocks of pixels as channels, since tensor cores' kernels work through up to 128 bytes of channels at once."""

    name = "space_to_depth.v1"

    def suits(self, task: Task[Convolution]) -> bool:
        return True

    def forms(self, conv: Convolution) -> Iterator[str]:
        if conv.groups > 1 or conv.flops < LEAST_FLOPS or not overlaps(conv):
            return
        outer = tuple("1" if stride > 1 else KEEP for stride in conv.stride[:-1])
        strides, full, multiple = math.prod(conv.stride), 8 * vector(conv), 2 * vector(conv)
        channels = conv.x[1] * strides
        # A strided data gradient is several small convolutions, which this makes one.
        if strides > 1 and channels <= full * (8 if conv.direction == "backward_data" else 2):
            yield str(Folding((*outer, "1"), multiple))
        if 2 * channels > full or (strides == 1 and conv.x[1] > FEW_CHANNELS and conv.y[1] > full):
            return
        # Joining outputs adds products with zeros, and multiplies the filters too.
        joinable = [
            n
            for n in (2, 4, 8, 16)
            if n * channels <= full and n * conv.y[1] <= _MOST_JOINED_FILTERS and 2 * n <= conv.y[-1]
        ]
        for joined in joinable[-2:]:
            yield str(Folding((*outer, str(joined)), multiple))
        if joinable and full // 2 < joinable[-1] * channels < full:
            yield str(Folding((*outer, str(joinable[-1])), full))
        if conv.w[-1] > 1 and (unrolled := channels // conv.stride[-1] * conv.w[-1]) <= full:
            yield str(Folding((*outer, UNROLL), full if 2 * unrolled > full else multiple))


class JoinedOutputs(_Reposed):
    """Neighbouring outputs as more filters, where there are too few to fill a kernel's tile."""

    name = "joined.v1"

    def forms(self, conv: Convolution) -> Iterator[str]:
        mirrored = conv.direction == "backward_data"
        posed = mirror_image(conv) if mirrored else conv
        if not posed or conv.groups > 1 or conv.flops < LEAST_FLOPS or not _uses_tensor_cores(conv):
            return
        if posed.x[1] <= FEW_CHANNELS or conv.w[-1] < 2 * conv.stride[-1]:
            return
        most = min(64 // posed.y[1], _LONGEST_STRIDE // conv.stride[-1], posed.y[-1] // 2)
        for joined in [n for n in (2, 4, 8) if n <= most][-2:]:
            yield str(Folding((*[KEEP] * (conv.rank - 1), f"{JOIN}{joined}"), vector(conv), mirrored=mirrored))


class MergedGroups(_Reposed):
    """Narrow groups as wider ones whose filters are mostly zeros, which tensor cores multiply at no extra cost."""

    name = "merged.v1"

    def forms(self, conv: Convolution) -> Iterator[str]:
        if conv.groups == 1 or conv.w[1] == 1 or conv.flops < LEAST_FLOPS or not _uses_tensor_cores(conv):
            return
        width = max(conv.w[1], conv.w[0] // conv.groups)
        for most in (4 * vector(conv), 8 * vector(conv)):
            fitting = [n for n in range(2, most // width + 1) if conv.groups % n == 0]
            if aligned := [n for n in fitting if n * math.gcd(conv.w[1], conv.w[0] // conv.groups) % vector(conv) == 0]:
                yield str(Folding((KEEP,) * conv.rank, merged=aligned[-1]))


class PaddedChannels(_Reposed):
    """Channels last, with zeros up to a multiple of 16 bytes, or of 64."""

    name = "padded.v1"
    multiplies_by_zeros = False

    def forms(self, conv: Convolution) -> Iterator[str]:
        unaligned = math.gcd(*conv.w[:2]) % vector(conv)
        if unaligned and conv.groups == 1 and conv.flops >= LEAST_FLOPS and overlaps(conv) and _uses_tensor_cores(conv):
            yield str(Folding((KEEP,) * conv.rank, vector(conv)))
            if (
                conv.x[1] > 2 * vector(conv)
                and conv.x[1] % vector(conv)
                and -conv.x[1] % (4 * vector(conv)) > vector(conv)
            ):
                yield str(Folding((KEEP,) * conv.rank, 4 * vector(conv)))


class PaddedGroups(_Reposed):
    """Each group's channels with zeros up to a power of two. cuDNN runs other widths one group at a time."""

    name = "padded_groups.v1"
    multiplies_by_zeros = False

    def _can_compute(self, computation: Convolution) -> bool:
        width = computation.w[1]
        return computation.groups > 1 and width.bit_count() > 1 and width * computation.groups == computation.w[0]

    def forms(self, conv: Convolution) -> Iterator[str]:
        if self.serves(conv) and conv.flops >= LEAST_FLOPS and _uses_tensor_cores(conv) and conv.w[1] % _WIDEST_GROUP:
            yield str(Folding((KEEP,) * conv.rank, min(1 << conv.w[1].bit_length(), _WIDEST_GROUP)))


class OtherLayout(_Reposed):
    """Channels first through channels last, and the reverse for the grouped layers that are slow with channels last."""

    name = "layout.v1"
    multiplies_by_zeros = False
    most = 6

    def forms(self, conv: Convolution) -> Iterator[str]:
        taps, depthwise = math.prod(conv.w[2:]), conv.groups > 1 and conv.w[1] == 1
        if conv.flops < LEAST_FLOPS:
            promising = False
        elif conv.channels_last:
            promising = conv.groups > 1 and not depthwise and math.prod(conv.stride) > 1
        elif depthwise:
            # With fewer taps, the two transposes alone take longer than the convolution.
            promising = taps >= _LARGE_FILTER
        else:
            aligned = math.gcd(*conv.w[:2]) % vector(conv) == 0
            promising = conv.groups > 1 or (overlaps(conv) and aligned and _uses_tensor_cores(conv))
        if promising:
            yield str(Folding((KEEP,) * conv.rank, 1, not conv.channels_last))


def overlaps(conv: Convolution) -> bool:
    """Whether the window of one output reaches into the next one's."""
    axes = zip(conv.w[2:], conv.stride, conv.dilation, strict=True)
    return any((taps - 1) * dilation >= stride for taps, stride, dilation in axes)


def _uses_tensor_cores(conv: Convolution) -> bool:
    return conv.allow_tf32 or conv.dtype in ("float16", "bfloat16")
