"""The arrays that a function reaches by name, which its trials must not write to either."""

import contextlib
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autotuned.base.caching import cached_property
from autotuned.runtime.identity import named_values
from autotuned.tunables.arguments import holds_arrays


@dataclass(frozen=True)
class _Captor:
    """A function with some of its globals and closure as data, so that a copy of it runs on copies of them."""

    function: types.FunctionType
    values: dict[str, Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.rebound(*args, **kwargs)

    @cached_property
    def rebound(self) -> types.FunctionType:
        function = self.function
        values = {name: value.rebound if isinstance(value, _Captor) else value for name, value in self.values.items()}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(values[name]) if name in values else cell for name, cell in cells)
        rebound = types.FunctionType(
            function.__code__, function.__globals__ | values, None, function.__defaults__, closure
        )
        rebound.__kwdefaults__, rebound.__dict__ = function.__kwdefaults__, function.__dict__
        return rebound


def with_its_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Helpers are followed within the function's own module. Beyond it lie whole libraries."""
    module = inspect.unwrap(function).__globals__
    found: dict[types.FunctionType, Any] = {}

    def capture(value: Any) -> Any:
        if not inspect.isfunction(value) or getattr(inspect.unwrap(value), "__globals__", None) is not module:
            return value
        if value not in found:
            found[value] = value  # which ends a recursion
            with contextlib.suppress(ValueError):  # its closure has a variable that is not set yet
                named = {name: capture(each) for name, each in named_values(value).items()}
                if values := {name: each for name, each in named.items() if holds_arrays(each)}:
                    found[value] = _Captor(value, values)
        return found[value]

    captured: Callable[..., Any] = capture(function)
    return captured
