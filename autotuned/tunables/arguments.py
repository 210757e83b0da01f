"""A call of a user's function, and the arrays that are in its arguments."""

import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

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

    def arrays(self) -> list[Any]:
        """Those that are passed directly."""
        return [value for value in (*self.args, *map(self.kwargs.get, sorted(self.kwargs))) if is_array(value)]

    def leaves(self) -> dict[Path, Any]:
        """All that is in the call and is no container, by the way to it."""
        return dict(_leaves(self, (), ()))

    def run(self, config: Mapping[str, Any]) -> Any:
        return self.function(*self.args, **self.kwargs, **config)


def _leaves(value: Any, path: Path, ancestors: tuple[int, ...]) -> Iterator[tuple[Path, Any]]:
    if id(value) in ancestors:
        return
    # An object without arrays goes to trials as it is, since it may be a compiled kernel, a logger or a sentinel.
    children = None if _is_plain_object(value) and not holds_arrays(value) else _children(value)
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


def holds_arrays(root: Any) -> bool:
    queue, seen = [root], {id(root)}
    for value in queue:
        if is_array(value):
            return True
        children = _children(value) if len(queue) < _MOST_VISITS else None
        for _, child in children or ():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)
    return False
