"""Values that are computed once, in ways that survive a fork."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

_Value = TypeVar("_Value")


class _CachedProperty(functools.cached_property[Any]):
    """Python 3.11's holds a lock for the whole class, which a forked child inherits locked if another thread has it.

    Without the lock two threads may both compute the value, and then both get the one that was stored first.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else instance.__dict__.setdefault(self.attrname, self.func(instance))


if TYPE_CHECKING:
    from functools import cached_property as cached_property  # the type checker knows only this one as a property
else:
    cached_property = _CachedProperty


class PerProcess(Generic[_Value]):
    """A value that is made on first use, and made again in a forked child.

    The child keeps its parent's value alive, because destroying it would touch the parent's vendor objects.
    """

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._made: dict[None, _Value] = {}  # a dict, since its setdefault is atomic and needs no lock
        self._inherited: list[_Value] = []
        os.register_at_fork(after_in_child=lambda: self._inherited.extend(filter(None, [self.forget()])))

    def __call__(self) -> _Value:
        return self._made[None] if self._made else self._made.setdefault(None, self._make())

    def if_made(self) -> _Value | None:
        return self._made.get(None)

    def forget(self) -> _Value | None:
        return self._made.pop(None, None)
