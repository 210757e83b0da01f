"""The names under which a kernel and its configs are stored. They must be the same in every process."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from autotuned.cache.key import Key
from autotuned.runtime import identity
from autotuned.triton_tuning import internals
from autotuned.triton_tuning.internals import Config, Launch

FAMILY = "triton"
GROUP_PREFIX = "triton::"


def named(configs: Iterable[Config]) -> dict[str, Config]:
    """Configs that differ only in their hooks are numbered."""
    names: dict[str, Config] = {}
    uses = Counter[str]()
    for config in dict.fromkeys(configs):
        words = [f"{name}={_storable('a config', value)!r}" for name, value in config.all_kwargs().items()]
        name = f"{FAMILY}/{','.join(words).replace(' ', '')}"
        uses[name] += 1
        names[name if uses[name] == 1 else f"{name}#{uses[name]}"] = config
    return names


def key_of(launch: Launch, configs: Mapping[str, Config]) -> Key:
    """`configs` are those that the kernel's pruning has left, so a stored winner is always one that it allows."""
    problem = {
        "key": _storable("its tuning key", launch.tuning_key),
        "arrays": (),  # Triton's tuning key ends in their dtypes
        "source": identity.digest(internals.source_of(launch.kernel), internals.compiler_variables()),
        "configs": identity.digest(*sorted(configs)),
    }
    return Key(GROUP_PREFIX + launch.kernel.__name__, problem, launch.device.model, internals.library())


def _storable(what: str, value: object) -> Any:
    return identity.key_part(what, _unwrapped(value))


def _unwrapped(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_unwrapped, value))
    if type(value).__name__ == "constexpr":
        return _unwrapped(value.value)
    if internals.is_kernel(value):
        return f"{value.__name__}@{identity.digest(internals.source_of(value))}"
    return value.name if isinstance(value, enum.Enum) else value
