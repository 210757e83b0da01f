"""A convolution as several over slices of its batch."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from autotuned.base.dtypes import ITEMSIZE
from autotuned.base.errors import BackendError, DeviceLost
from autotuned.base.layout import ceil_div
from autotuned.core.epilogue import FIRST, OUT, SECOND
from autotuned.core.families import Families, build_first, build_named, first_heuristic, heuristics_of, posed
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task, aligned
from autotuned.core.rearrange import Total
from autotuned.core.sequence import Place, PlanSequence
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.rewrites import inner
from autotuned.operators.conv.rewrites.recipe import Rewrite

# From here on, vendors' fastest kernels refuse a tensor or wrap its offsets.
_HUGE_BYTES = 2**31
_MOST_A_FAMILY = 4
_MOST_FOR_WORKSPACE = 16  # slices; beyond that, a kernel that needs no workspace does better
_HUNGRIEST = 8  # times the operands' bytes: no kernel that is worth a split wants more

_Offer = Callable[[Task[Convolution]], Iterable[Candidate]]


class BatchSplit(Family[Convolution]):
    """For huge tensors, and for kernels whose workspace is over the limit.

    A detail is "n8/the candidate for 8 images", followed by "/rest/the one for those left over" if there are any.
    """

    name = "split.v1"
    kind = Convolution

    def __init__(self, families: Families, rewrites: Sequence[Rewrite]) -> None:
        self._own, self._rewrites, self._all = families, rewrites, [*families, *rewrites]

    def _can_compute(self, conv: Convolution) -> bool:
        return not conv.epilogue and conv.x[0] > 1

    def candidates(self, task: Task[Convolution]) -> Iterator[Candidate]:
        return self._offered(task, functools.partial(inner.likeliest, self._own, most=_MOST_A_FAMILY), self._rewrites)

    def heuristics(self, task: Task[Convolution]) -> Iterator[Candidate]:
        return self._offered(task, functools.partial(heuristics_of, self._own), ())

    def build(self, task: Task[Convolution], detail: str, artifacts: Artifacts) -> Plan:
        conv, found = task.computation, re.fullmatch(r"n([1-9]\d*)/(.+?)(?:/rest/(.+))?", detail)
        if not found:
            raise BackendError(f"there is no batch split {detail!r} of {conv}")
        batch, images = conv.x[0], int(found[1])
        if images >= batch or images % _aligned_images(task, conv) or bool(batch % images) != bool(found[3]):
            raise BackendError(f"a batch of {batch} can't be split as {detail!r}")
        plans = {
            count: build_named(self._all, _sliced(task, conv, count), name, artifacts)
            for count, name in ((images, found[2]), (batch % images, found[3]))
            if count
        }
        x_bytes, y_bytes = _image_bytes(conv)
        sequence, starts = PlanSequence(), range(0, batch, images)
        if conv.direction != "backward_weight":
            read, written = (x_bytes, y_bytes) if conv.direction == "forward" else (y_bytes, x_bytes)
            for start in starts:
                places = Place(FIRST, start * read), Place(SECOND), Place(OUT, start * written)
                sequence.add(plans[min(images, batch - start)], *places, None, None)
            return sequence
        total = _total(conv, len(starts))
        pitch = total.pitch * ITEMSIZE[conv.dtype]
        parts = sequence.temporary(len(starts) * pitch)
        for index, start in enumerate(starts):
            places = Place(FIRST, start * y_bytes), Place(SECOND, start * x_bytes), parts + index * pitch
            sequence.add(plans[min(images, batch - start)], *places, None, None)
        sequence.add(build_first(self._own, posed(task, total), artifacts), parts, Place(OUT))
        return sequence

    def _offered(self, task: Task[Convolution], own: _Offer, rewrites: Sequence[Rewrite]) -> Iterator[Candidate]:
        conv = task.computation
        short = 0 < task.workspace_limit < _HUNGRIEST * conv.x[0] * sum(_image_bytes(conv))
        wants = [(own, self._first_workspace(task) if short else 0)]
        for rewrite in rewrites:
            # It has picked its likeliest already, and is not to be dropped because its copies compile.
            leading = functools.partial(inner.leading, rewrite, most=_MOST_A_FAMILY)
            wants.append((leading, rewrite.least_workspace(task) if short else 0))
        for offer, wanted in wants:
            for images in _slice_sizes(task, conv, wanted):
                others, suffix = [], ""
                if left := conv.x[0] % images:
                    # The device's heuristic may want more workspace than the rewrite that fits the limit.
                    alike = () if offer is own else offer(_sliced(task, conv, left))
                    others.append(
                        rest := next(iter(alike), None) or first_heuristic(self._own, _sliced(task, conv, left))
                    )
                    suffix = f"/rest/{rest and rest.detail}"
                if conv.direction == "backward_weight":
                    others.append(first_heuristic(self._own, posed(task, _total(conv, ceil_div(conv.x[0], images)))))
                if all(others):
                    compiles = any(other and other.compiles for other in others)
                    for core in offer(_sliced(task, conv, images)):
                        detail = f"n{images}/{core.detail}{suffix}"
                        yield dataclasses.replace(core, detail=detail, compiles=compiles or core.compiles)

    def _first_workspace(self, task: Task[Convolution]) -> int:
        ready = (one for one in heuristics_of(self._own, task) if not one.compiles and not one.last_resort)
        first = next(ready, None)
        try:
            return build_named(self._own, task, first.detail, {}).workspace if first else 0
        except DeviceLost:
            raise
        except BackendError:
            return 0


def _slice_sizes(task: Task[Convolution], conv: Convolution, wanted: int) -> list[int]:
    """Images in a slice that is not huge, and in one that needs less than `wanted` and fits the limit."""
    batch, step, limit = conv.x[0], _aligned_images(task, conv), task.workspace_limit
    mosts = [(_HUGE_BYTES - 1) // max(_image_bytes(conv))]
    if limit < wanted <= _MOST_FOR_WORKSPACE * limit:
        # A tenth is left for what does not shrink with the batch.
        mosts.append(min(mosts[0], batch * limit * 9 // (10 * wanted)))
    sizes = set()
    for most in mosts:
        if step <= most < batch:
            slices = ceil_div(batch, most - most % step)
            sizes.add(ceil_div(batch, slices * step) * step)
    return sorted(sizes, reverse=True)


def _image_bytes(conv: Convolution) -> tuple[int, int]:
    return math.prod(conv.x[1:]) * ITEMSIZE[conv.dtype], math.prod(conv.y[1:]) * ITEMSIZE[conv.dtype]


def _aligned_images(task: Task[Convolution], conv: Convolution) -> int:
    """The fewest images after which pointers are aligned again."""
    alignment = task.device.alignment or 1
    return alignment // math.gcd(alignment, *_image_bytes(conv))


def _sliced(task: Task[Convolution], conv: Convolution, images: int) -> Task[Convolution]:
    return posed(task, dataclasses.replace(conv, x=(images, *conv.x[1:]), y=(images, *conv.y[1:])))


def _total(conv: Convolution, slices: int) -> Total:
    size, itemsize = math.prod(conv.w), ITEMSIZE[conv.dtype]
    return Total(slices, size, aligned(size * itemsize) // itemsize, conv.dtype)
