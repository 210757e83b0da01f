"""The arrays that a function reaches by name, which its trials must not write to either."""

import contextlib
import inspect
import site
import sysconfig
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotuned.base.caching import cached_property
from autotuned.runtime.identity import named_values
from autotuned.tunables.arguments import holds_arrays


@dataclass(frozen=True)
class _Captor:
    """A function or module with some of what it names as data, so that a copy of it works on copies of those."""

    owner: types.FunctionType | types.ModuleType
    values: dict[str, Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.rebound(*args, **kwargs)

    @cached_property
    def rebound(self) -> Any:
        values = {name: value.rebound if isinstance(value, _Captor) else value for name, value in self.values.items()}
        if isinstance(self.owner, types.ModuleType):
            module = types.ModuleType(self.owner.__name__)
            vars(module).update(vars(self.owner) | values)
            return module
        function = self.owner
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(values[name]) if name in values else cell for name, cell in cells)
        rebound = types.FunctionType(
            function.__code__, function.__globals__ | values, None, function.__defaults__, closure
        )
        rebound.__kwdefaults__, rebound.__dict__ = function.__kwdefaults__, function.__dict__
        return rebound


def with_its_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Helpers and modules are followed within the user's program. Beyond it lie whole libraries."""
    home = inspect.unwrap(function).__globals__
    found: dict[object, Any] = {}

    def capture(value: Any, attributes: frozenset[str]) -> Any:
        """Of a module, only the `attributes` count that the function which names it may ask for."""
        if inspect.isfunction(value):
            namespace, attributes = getattr(inspect.unwrap(value), "__globals__", {}), _names_in(value.__code__)
        elif inspect.ismodule(value):
            namespace = vars(value)
        else:
            return value
        if not _is_of_the_program(namespace, home):
            return value
        if (key := (value, attributes)) not in found:
            found[key] = value  # which ends a recursion
            with contextlib.suppress(ValueError):  # its closure has a variable that is not set yet
                named = {name: capture(each, attributes) for name, each in _named_by(value, attributes).items()}
                if values := {name: each for name, each in named.items() if holds_arrays(each)}:
                    found[key] = _Captor(value, values)
        return found[key]

    captured: Callable[..., Any] = capture(function, frozenset())
    return captured


def _names_in(code: types.CodeType) -> frozenset[str]:
    """The globals and attributes that it, or any function inside it, mentions."""
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*map(_names_in, nested))


def _named_by(owner: types.FunctionType | types.ModuleType, names: frozenset[str]) -> dict[str, Any]:
    namespace = vars(owner) if isinstance(owner, types.ModuleType) else owner.__globals__
    named = {name: namespace[name] for name in sorted(names & namespace.keys())}
    return named if isinstance(owner, types.ModuleType) else named | named_values(owner)


def _is_of_the_program(namespace: Mapping[str, Any], home: Mapping[str, Any]) -> bool:
    """Whether a module is in the tunable's own package, or is a file that was not installed."""
    package, own_package = (each.get("__name__", "").partition(".")[0] for each in (namespace, home))
    if package == own_package:
        return True
    if package == "autotuned" or not (file := namespace.get("__file__")):
        return False
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return not any(map(Path(file).is_relative_to, libraries))
