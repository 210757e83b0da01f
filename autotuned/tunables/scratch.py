"""A copy of a call for trials to run on, so that they never touch what the caller passed."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autotuned.base.errors import OutOfMemory, release_frames
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.tunables.arguments import Call, Path, dtype_of, is_array
from autotuned.tunables.memory import Memory, Span, memory_of
from autotuned.tunables.outputs import TOLERANCES

_ALIGNMENT = 64  # kernels are specialised on their pointers' alignment, so a copy has its original's
_HARMLESS = 0.1, 0.9  # fit for divisors, roots, logarithms and probabilities


class CannotCopy(OutOfMemory):
    """Memory is the usual cause. Whatever it is, the trials are put off and the default runs meanwhile."""


class _Twin(NamedTuple):
    original: Any
    memory: Memory
    span: Span
    raw: Any  # the copy's bytes

    def view(self) -> Any:
        return self.memory.view(self.raw, self.original, self.span)

    def original_raw(self) -> Any:
        return self.memory.raw(self.original, self.span)


class Scratch:
    """The original is all that it restores from, so it must not outlive the caller's call. Raises CannotCopy."""

    def __init__(self, original: Call) -> None:
        self.original_call, self._originals = original, original.leaves()
        self._arrays = {id(leaf): leaf for leaf in self._originals.values() if is_array(leaf)}
        self._written: set[int] = set()  # by any trial so far
        self.is_changed = False  # whether any trial has changed an array or a container
        with _copying():
            self._twins = {id(twin.original): twin for group in self._overlapping() for twin in _twins(group)}
            self._rebuild(set(self._arrays))

    def restore(self) -> None:
        if self.is_changed:
            with _copying():
                self._rebuild(self._written)

    def changes(self) -> dict[Path, Any]:
        """What the arguments hold now, wherever that is not what they were given. None stands for a removal."""
        with _copying():
            written = {key for key in self._arrays if self._was_written(key)}
        now = self.call.leaves()
        changes = {
            path: now.get(path)
            for path in self._given | now
            if now.get(path) is not self._given.get(path) or id(self._originals.get(path)) in written
        }
        self._written |= written
        self.is_changed |= bool(changes)
        return changes

    def original(self, path: Path) -> Any:
        return self._originals.get(path)

    def varied(self) -> "Scratch | None":
        """The same call with seeded random values in its constant floating arrays, or None if it has none."""
        with _copying():
            if not (constant := [key for key, twin in self._twins.items() if _is_constant(twin.view())]):
                return None
            source, generator = Scratch(self.original_call), np.random.default_rng(0)
            for twin in (source._twins[key] for key in constant):
                view = _without_repeats(twin.view())
                noise = np.asarray(generator.uniform(*_HARMLESS, tuple(view.shape)), np.float32)
                framework_of(type(view)).copy(view, twin.memory.adopt(noise, view))
        return Scratch(source.call)

    def _overlapping(self) -> list[list[tuple[Span, Any]]]:
        spanned = [(span, array) for array in self._arrays.values() if (span := memory_of(type(array)).span(array))]
        groups: list[list[tuple[Span, Any]]] = []
        reached = -math.inf, 0
        for span, array in sorted(spanned, key=lambda pair: pair[0]):
            if (span.device, span.start) >= reached:
                groups.append([])
            groups[-1].append((span, array))
            reached = max(reached, (span.device, span.stop))
        return groups

    def _rebuild(self, stale: set[int]) -> None:
        """Arrays and containers are made anew, since a trial may also have reshaped or refilled them."""
        self._copies = {}
        for key, array in self._arrays.items():
            if twin := self._twins.get(key):
                if key in stale:
                    framework_of(type(twin.raw)).copy(twin.raw, twin.original_raw())
                self._copies[key] = twin.memory.dress(twin.view(), array)
            else:
                self._copies[key] = memory_of(type(array)).clone(array)
        # With every leaf in its memo, deepcopy copies only the containers.
        memo = {id(leaf): leaf for leaf in self._originals.values()} | self._copies
        for key, array in self._arrays.items():
            for name, value in memory_of(type(array)).attributes(array).items():
                setattr(self._copies[key], name, copy.deepcopy(value, memo))
        self.call = copy.deepcopy(self.original_call, memo)
        self._given = self.call.leaves()
        self._layouts = {key: self._layout(key) for key in self._twins}

    def _layout(self, key: int) -> object:
        return self._twins[key].memory.span(self._copies[key]), self._copies[key].shape

    def _was_written(self, key: int) -> bool:
        if twin := self._twins.get(key):
            return self._layout(key) != self._layouts[key] or bool((twin.raw != twin.original_raw()).any())
        return memory_of(type(self._arrays[key])).was_written(self._copies[key], self._arrays[key])


@contextlib.contextmanager
def _copying() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        release_frames(error)
        raise CannotCopy(f"the arguments can't be copied for trials: {error}") from None


def _twins(group: list[tuple[Span, Any]]) -> Iterator[_Twin]:
    """Arrays that overlap get their places in one block."""
    (lowest, first), stop = group[0], max(span.stop for span, _ in group)
    owner = memory_of(type(first))
    block = owner.allocate(stop - lowest.start + _ALIGNMENT, first)
    block_span = owner.span(block)
    assert block_span
    shift = (lowest.start - block_span.start) % _ALIGNMENT - lowest.start
    for span, array in group:
        memory = memory_of(type(array))
        yield _Twin(array, memory, span, memory.adopt(block[span.start + shift : span.stop + shift], array))


def _without_repeats(view: Any) -> Any:
    """One element along each axis that is broadcast."""
    strides = view.stride() if hasattr(view, "stride") else view.strides
    return view[(*(slice(None if stride else 1) for stride in strides), ...)]


def _is_constant(view: Any) -> bool:
    if dtype_of(view) not in TOLERANCES:
        return False
    view = _without_repeats(view)
    return bool((view == view[(0,) * view.ndim]).all() or (view != view).all())
