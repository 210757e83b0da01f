"""`@at.tunable`: one search, among all processes, for the fastest config of a function."""

import functools
import inspect
import math
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from autotuned._native.table import Running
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
from autotuned.tunables.arguments import Call, dtype_of, is_array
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
    `mutates` need not be given: trials run on copies of all arrays, which show what the function writes to.
    """
    if not isinstance(group, str) or not group or group in OPERATORS:
        raise ArgumentError(f"group is {group!r}; give the function a name other than {', '.join(OPERATORS)}")
    for name, given in (("key", key), ("valid", valid)):
        if given is not None and not callable(given):
            raise ArgumentTypeError(f"{name} is {given!r}; pass a function of the call's arguments")
    if not isinstance(configs, Iterable):
        raise ArgumentTypeError(f"configs is {configs!r}; pass a list")
    if time_limit_s is not None and not validate.real("time_limit_s", time_limit_s) > 0:
        raise ArgumentError(f"time_limit_s is {time_limit_s}; pass a positive number of seconds, or None")
    named, group = _named(configs), identity.key_part("group", group)
    return lambda function: Tunable(function, group, named, key or _shapes, version, valid, time_limit_s)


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


class Tunable(TunableCall):
    def __init__(
        self,
        function: Callable[..., Any],
        group: str,
        configs: dict[str, dict[str, Any]],
        key: Callable[..., Any],
        version: Any,
        valid: Callable[..., bool] | None,
        time_limit_s: float | None,
    ) -> None:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise ArgumentTypeError(f"tunable decorates a Python function, not a {type(function).__name__}; wrap it")
        super().__init__(key, valid, TABLE, is_repeatable)
        functools.update_wrapper(self, function)
        self.configs = configs
        self.variants = {name: functools.partial(function, **config) for name, config in configs.items()}
        self.time_limit_s = time_limit_s
        self._tuned_names = frozenset().union(*configs.values())
        self._function, self._group, self._valid = function, group, valid
        self._version = identity.storable("version", version)
        # Functions of one source share their records, though values that they captured may make them differ.
        self.captures = any(getattr(function, name, True) for name in ("__closure__", "__defaults__", "__kwdefaults__"))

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

    def is_valid(self, name: str, call: Call) -> bool:
        return self._valid is None or self._valid(*call.args, **call.kwargs, **self.configs[name])

    def resolve(self, signature: Hashable, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if given := self._tuned_names.intersection(kwargs):
            raise ArgumentTypeError(f"{min(given)} is set by the configs; leave it out of the call")
        call, epoch = Call(self._function, args, kwargs), TABLE.epoch
        state = process().problems.state(self._subject(identity.key_part("the key", key), call))
        subject = state.subject
        assert isinstance(subject, FunctionSubject)
        with subject.calling(call):
            hit, settled = process().attend(state)
            # A search that was only short of memory is put off, and the default runs meanwhile.
            if (failure := state.failure) and state.retry_at == math.inf and not state.stored.record:
                state.failure, state.retry_at = None, 0.0  # the fault may lie in one call's values
                raise BackendError(failure)
            with state.lock:
                running = state.choose()
                if len(self.settled) >= TABLE.capacity:
                    self.settled.clear()
                if settled and state.is_chosen and signature is not None:
                    self.settled[signature] = state, state.version, epoch
        # The choice is also put off when `valid` refuses a winner that has yet to be checked.
        if self._valid and not (state.is_chosen and self.is_valid(running.name, call)):
            running = self.runner_up(state, args, kwargs)
        state.count(running, hit)
        return running.run

    def runner_up(self, state: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Running:
        subject: FunctionSubject = state.subject
        return subject.runner_up(state, Call(self._function, args, kwargs))

    def _subject(self, key: Any, call: Call) -> FunctionSubject:
        arrays = call.arrays()
        names = [device_name("an argument", *array.__dlpack_device__()) for array in arrays]
        device = get_device(next((name for name in names if name != "cpu"), "cpu"))
        kinds = tuple(f"{dtype_of(array)}@{name.partition(':')[0]}" for array, name in zip(arrays, names, strict=True))
        problem = {"key": key, "arrays": kinds, **self._fields}
        library = identity.library_of(arrays[0]) if arrays else "python"
        return FunctionSubject(self, Key(self._group, problem, device.model, library), device, is_repeatable())
