"""`@at.tunable`: one search, among all processes, for the fastest config of a function."""

import functools
import inspect
import math
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from inspect import Parameter
from typing import Any

from autotuned._native.tunable_call import TunableCall
from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError
from autotuned.cache.key import Key
from autotuned.devices.registry import get_device
from autotuned.operators.registry import OPERATORS
from autotuned.runtime import identity
from autotuned.runtime.process import TABLE, process
from autotuned.runtime.repeatability import is_repeatable
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.runtime.tensors.view import device_name
from autotuned.tunables.arguments import Arguments, dtype_of, is_array
from autotuned.tunables.search import FAMILY
from autotuned.tunables.subject import FunctionSubject

_MOST_CONFIGS = 10_000


def _shapes(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return tuple(value.shape for value in (*args, *kwargs.values()) if is_array(value))


def tunable(
    *,
    group: str,
    configs: Iterable[Mapping[str, Any]],
    key: Callable[..., Any] | None = None,
    version: Any = 1,
    valid: Callable[..., bool] | None = None,
    mutates: Iterable[str | int] | str = (),
    time_limit_s: float | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Call the decorated function with the fastest of `configs` as further keyword arguments.

    The first valid config is the default: it runs until there is a winner, and the others must agree with it.
    `key` takes a call's arguments and returns what decides the speed, by default the arrays' shapes.
    `valid` takes a call's arguments and a config, as the function does.
    `mutates` gives the names or positions of the arrays that the function writes to.
    """
    if not isinstance(group, str) or not group or group in OPERATORS:
        raise ArgumentError(f"group is {group!r}; give the function a name other than {', '.join(OPERATORS)}")
    for name, given in (("key", key), ("valid", valid)):
        if given is not None and not callable(given):
            raise ArgumentTypeError(f"{name} is {given!r}; pass a function of the call's arguments")
    for name, listed in (("configs", configs), ("mutates", [] if isinstance(mutates, int) else mutates)):
        if not isinstance(listed, Iterable):
            raise ArgumentTypeError(f"{name} is {listed!r}; pass a list")
    if time_limit_s is not None and not validate.real("time_limit_s", time_limit_s) > 0:
        raise ArgumentError(f"time_limit_s is {time_limit_s}; pass a positive number of seconds, or None")
    named, group = _named(configs), identity.key_part("group", group)
    changed = [mutates] if isinstance(mutates, str | int) else list(mutates)
    return lambda function: Tunable(function, group, named, key or _shapes, version, valid, changed, time_limit_s)


def _named(configs: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    named: dict[str, dict[str, Any]] = {}
    spelled: dict[str, list[str]] = {}
    for count, config in enumerate(configs, 1):
        if not isinstance(config, Mapping) or not all(isinstance(name, str) for name in config):
            raise ArgumentTypeError(f"configs holds {config!r}; each must be a dict of keyword arguments")
        if count > _MOST_CONFIGS:
            raise ArgumentError(f"configs has more than {_MOST_CONFIGS} entries; pass a sample of them")
        words = [f"{name}={value!r}" for name, value in identity.storable("a config", config)]
        label = f"{FAMILY}/{','.join(words).replace(' ', '')}"
        if spelled.setdefault(label, words) != words:
            raise ArgumentError(f"configs {named[label]} and {config} differ only in spaces; tell them apart otherwise")
        named[label] = dict(config)
    if not named:
        raise ArgumentError("configs is empty; pass at least one dict of keyword arguments")
    return named


def _places(function: Callable[..., Any], mutates: Iterable[str | int]) -> frozenset[str | int]:
    """Each mutated argument by name and by position, since a call may pass it either way."""
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    names = [name for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    more_positions, more_names = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
    positional = [name for name in names if not (more_positions and parameters[name].kind == Parameter.KEYWORD_ONLY)]
    places: set[str | int] = set()
    for wanted in mutates:
        if found := next((pair for pair in enumerate(positional) if wanted in pair), None):
            places.update(found)
        elif (isinstance(wanted, int) and wanted >= 0 and more_positions) or (
            isinstance(wanted, str) and (wanted in names or (more_names and wanted not in parameters))
        ):
            places.add(wanted)
        else:
            raise ArgumentError(
                f"mutates has {wanted!r}, which is no single argument of {function.__name__}({', '.join(parameters)}); "
                "give each array's own name or position"
            )
    return frozenset(places)


class Tunable(TunableCall):
    def __init__(
        self,
        function: Callable[..., Any],
        group: str,
        configs: dict[str, dict[str, Any]],
        key: Callable[..., Any],
        version: Any,
        valid: Callable[..., bool] | None,
        mutates: Iterable[str | int],
        time_limit_s: float | None,
    ) -> None:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise ArgumentTypeError(f"tunable decorates a Python function, not a {type(function).__name__}; wrap it")
        super().__init__(key, TABLE, is_repeatable)
        functools.update_wrapper(self, function)
        self.variants = {name: functools.partial(function, **config) for name, config in configs.items()}
        self.time_limit_s = time_limit_s
        self._tuned_names = frozenset().union(*configs.values())
        self._function, self._group, self._valid = function, group, valid
        self._version, self._mutates = identity.storable("version", version), _places(function, mutates)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    @cached_property
    def _fields(self) -> dict[str, Any]:
        """Found at the first call, when the kernels that the function names exist."""
        source = identity.source_digest(self._function)
        return {"source": source, "configs": identity.digest(*self.variants), "version": self._version}

    def device_getter(self, kind: type) -> Callable[[Any], Hashable] | None:
        return framework_of(kind).device_getter() if hasattr(kind, "__dlpack__") and hasattr(kind, "dtype") else None

    def is_valid(self, name: str, call: Arguments) -> bool:
        return self._valid is None or self._valid(*call.args, **call.kwargs, **self.variants[name].keywords)

    def resolve(self, signature: Hashable, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if given := self._tuned_names.intersection(kwargs):
            raise ArgumentTypeError(f"{min(given)} is set by the configs; leave it out of the call")
        call, epoch = Arguments(args, kwargs, self._mutates), TABLE.epoch
        state = process().problems.state(self._subject(identity.key_part("the key", key), call))
        subject = state.subject
        assert isinstance(subject, FunctionSubject)
        subject.current.call = call
        try:
            hit, settled = process().attend(state)
            # A search that was only short of memory is put off, and the default runs meanwhile.
            if (failure := state.failure) and state.retry_at == math.inf and not state.stored.record:
                state.failure, state.retry_at = None, 0.0  # the fault may lie in one call's values
                raise BackendError(failure)
            with state.lock:
                running = state.choose()
                if len(self.settled) >= TABLE.capacity:
                    self.settled.clear()
                if settled and signature is not None:
                    self.settled[signature] = state, state.version, epoch
        finally:
            subject.current.call = None
        state.count(running, hit)
        return running.run

    def _subject(self, key: Any, call: Arguments) -> FunctionSubject:
        arrays = call.arrays()
        names = [device_name("an argument", *array.__dlpack_device__()) for array in arrays]
        device = get_device(next((name for name in names if name != "cpu"), "cpu"))
        kinds = tuple(f"{dtype_of(array)}@{name.partition(':')[0]}" for array, name in zip(arrays, names, strict=True))
        problem = {"key": key, "arrays": kinds, **self._fields}
        library = identity.library_of(arrays[0]) if arrays else "python"
        return FunctionSubject(self, Key(self._group, problem, device.model, library), device, is_repeatable())
