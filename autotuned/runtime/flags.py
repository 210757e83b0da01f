"""Paddle's flag and configuration calls."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, ArgumentTypeError
from autotuned.runtime import scopes
from autotuned.runtime.process import process

_LARGEST_CONFIG_BYTES = 1 << 20


def _unknown(name: object) -> ArgumentError:
    return ArgumentError(f"there is no flag {name!r}; the flags are {', '.join(settings.SETTINGS)}")


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags by their environment names. They take effect on the next call; the shared store stays as it is."""
    if not isinstance(flags, Mapping):
        raise ArgumentTypeError(f"flags is a {type(flags).__name__}; pass a dict of names and values")
    known = {name: value for name, value in flags.items() if name in settings.SETTINGS}
    for name in flags.keys() - known.keys():
        if not str(name).startswith("FLAGS_"):
            raise _unknown(name)
        warnings.warn(f"autotuned has no flag {name}, and ignores it", stacklevel=2)
    changed = settings.update(known)
    if "AUTOTUNED_POLICY" in changed:
        scopes.forget_environment()
    if changed and (started := process.if_made()):
        started.settings_changed(changed)


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    if not isinstance(flags, Iterable):
        raise ArgumentTypeError(f"flags is a {type(flags).__name__}; pass a name or a list of names")
    names = [flags] if isinstance(flags, str) else list(flags)
    for name in names:
        if name not in settings.SETTINGS:
            raise _unknown(name)
    return {name: settings.get(name) for name in names}


def set_config(config: Mapping[str, Any] | str | os.PathLike[str] | None = None) -> None:
    """Take Paddle's autotune configuration: a dict, the path of a JSON file, or None to turn the switch on.

    As in Paddle, a value of the wrong type is a warning and is left out.
    """
    if config is None:
        config = {"kernel": {"enable": True}}
    elif isinstance(config, str | os.PathLike):
        config = _read(Path(config))
    if not isinstance(config, Mapping) or not isinstance(kernel := config.get("kernel", {}), Mapping):
        raise ArgumentTypeError('config must be like {"kernel": {"enable": True, "tuning_range": [1, 10]}}')

    flags = {}
    complaints = [f"section {name!r} is not one that autotuned tunes" for name in config if name != "kernel"]
    for name, value in kernel.items():
        if name == "enable" and isinstance(value, bool):
            flags["FLAGS_use_autotune"] = value
        elif name == "tuning_range" and isinstance(value, list | tuple):
            flags["AUTOTUNED_TUNING_RANGE"] = settings.parse(name, value, settings.parse_step_range)
        else:
            wanted = "enable takes true or false, and tuning_range a list [start, stop]"
            complaints.append(f"kernel's {name!r} is {value!r}, but {wanted}")
    for complaint in complaints:
        warnings.warn(f"{complaint}; it is ignored", stacklevel=2)
    set_flags(flags)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_CONFIG_BYTES + 1)
        if len(content) > _LARGEST_CONFIG_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return json.loads(content)
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentError(f"config file {path} can't be read as JSON: {error}") from None
