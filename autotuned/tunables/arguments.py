"""A call of a user's function, and the arrays that are in its arguments."""

import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from autotuned.base.caching import cached_property
from autotuned.runtime.identity import named_values
from autotuned.tunables.memory import memory_of

Path = tuple[int | str, ...]

_MOST_VISITS = 100_000  # in search of an object's arrays


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and hasattr(value, "dtype")


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    captured: dict[str, Any] | None = None  # what the function is to see under the names of its globals and closure

    def with_captured_arrays(self) -> "Call":
        """The call, with the arrays that the function names as part of it, so that a copy has its own."""
        if self.captured is not None or not inspect.isfunction(self.function):
            return self
        arrays = {name: value for name, value in named_values(self.function).items() if is_array(value)}
        return replace(self, captured=arrays)

    def arrays(self) -> list[Any]:
        """Those that are passed directly."""
        return [value for value in (*self.args, *map(self.kwargs.get, sorted(self.kwargs))) if is_array(value)]

    def leaves(self) -> dict[Path, Any]:
        """All that is in the call and is no container, by the way to it."""
        return dict(_leaves(self, (), ()))

    def run(self, config: Mapping[str, Any]) -> Any:
        return self._rebound(*self.args, **self.kwargs, **config)

    @cached_property
    def _rebound(self) -> Callable[..., Any]:
        if not self.captured:
            return self.function
        function, captured = self.function, self.captured
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(captured[name]) if name in captured else cell for name, cell in cells)
        rebound = types.FunctionType(
            function.__code__, function.__globals__ | captured, None, function.__defaults__, closure
        )
        rebound.__kwdefaults__ = function.__kwdefaults__
        return rebound


def _leaves(value: Any, path: Path, ancestors: tuple[int, ...]) -> Iterator[tuple[Path, Any]]:
    if id(value) in ancestors:
        return
    children = _children(value) if not _is_plain_object(value) or _holds_arrays(value) else None
    if children is None or is_array(value):
        yield path, value
    for place, child in children or ():
        yield from _leaves(child, (*path, place), (*ancestors, id(value)))


def _children(value: Any) -> Iterable[tuple[int | str, Any]] | None:
    if is_array(value):
        return memory_of(type(value)).attributes(value).items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, dict):
        # Configs may fill a dict in different orders. Other keys, such as tensors, may have to be copied themselves.
        return (
            (repr(key), item) if type(key) in (int, str) else (index, (key, item))
            for index, (key, item) in enumerate(value.items())
        )
    if is_dataclass(type(value)):
        return [(name, getattr(value, name)) for name in value.__dataclass_fields__ if hasattr(value, name)]
    if _is_plain_object(value):
        state: Any = object.__getstate__(value)  # its __dict__, or that and its slots
        return [item for part in (state if isinstance(state, tuple) else [state]) for item in (part or {}).items()]
    return None


def _is_plain_object(value: Any) -> bool:
    """Whether its attributes are all of its state, so that it can be copied. A finaliser would run for each copy."""
    kind: Any = type(value)
    if kind is types.SimpleNamespace:
        return True
    if kind.__new__ is not object.__new__ or kind is object or is_dataclass(kind) or is_array(value):
        return False
    has_own_rules = kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__
    return not (has_own_rules or hasattr(kind, "__del__") or hasattr(kind, "__deepcopy__"))


def _holds_arrays(root: Any) -> bool:
    """An object without any is passed to trials as it is, since it may be a compiled kernel, a logger or a sentinel."""
    queue, seen = [root], {id(root)}
    for value in queue:
        if is_array(value):
            return True
        for _, child in _children(value) or () if len(queue) < _MOST_VISITS else ():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)
    return False
