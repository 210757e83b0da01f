"""A call of a user's function, and the arrays that are in its arguments."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

from autotuned.tunables.memory import memory_of

Path = tuple[int | str, ...]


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
    children = _children(value)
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
    return None
