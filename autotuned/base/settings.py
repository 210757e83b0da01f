"""Every flag and environment variable: its default, how it is parsed, and its value in this process."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from autotuned.base.errors import ArgumentError
from autotuned.base.policy import TuningPolicy

_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)

# Each parser takes what `set_flags` may be given, or the environment's text, and says what it wanted in a ValueError.
Parser = Callable[[Any], Any]


def _boolean(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in _BOOLEANS:
        raise ValueError("1/0, true/false, yes/no or on/off")
    return _BOOLEANS[word]


def _number(kind: type[int] | type[float], least: float, wanted: str) -> Parser:
    def parse(value: Any) -> float:
        try:
            if (number := kind(str(value))) >= least:
                return number
        except ValueError:
            pass
        raise ValueError(wanted)

    return parse


def parse_step_range(value: Any) -> tuple[int, int]:
    try:
        start, stop = (int(str(part)) for part in (value.split(",") if isinstance(value, str) else value))
        if 0 <= start <= stop:
            return start, stop
    except (TypeError, ValueError):
        pass
    raise ValueError("START,STOP: two iterations as integers, the first no larger than the second")


def parse_policy(value: Any) -> TuningPolicy:
    for policy in TuningPolicy:
        if str(value).strip().upper() in (policy.name, str(policy.value)):
            return policy
    raise ValueError(f"1 to 5 or one of {', '.join(TuningPolicy.__members__)}")


def _log_level(value: Any) -> str:
    if (word := str(value).strip().lower()) not in ("debug", "info", "warning", "error", "critical"):
        raise ValueError("debug, info, warning, error or critical")
    return word


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text or a path")
    return str(os.fspath(value))


SETTINGS: dict[str, tuple[Parser, Any]] = {
    "FLAGS_use_autotune": (_boolean, False),
    "FLAGS_cudnn_exhaustive_search": (_boolean, False),
    "FLAGS_conv_workspace_size_limit": (_number(int, -math.inf, "a whole number of MiB, negative for no limit"), 4096),
    "FLAGS_cudnn_deterministic": (_boolean, False),
    "FLAGS_search_cache_max_number": (_number(int, 1, "a whole number, at least 1"), 10000),
    "AUTOTUNED_TUNING_RANGE": (parse_step_range, None),
    "AUTOTUNED_BUDGET_S": (_number(float, 0, "a number of seconds, at least 0"), 300),
    "AUTOTUNED_POLICY": (parse_policy, TuningPolicy.NONE),
    "AUTOTUNED_FROZEN": (_boolean, False),
    "AUTOTUNED_SNAPSHOT": (_text, None),
    "AUTOTUNED_THRESHOLD": (_number(int, 0, "a whole number, at least 0"), 1),
    "AUTOTUNED_HOOK": (_boolean, True),
    "AUTOTUNED_FUSE": (_boolean, True),
    "AUTOTUNED_JOB": (_text, None),
    "AUTOTUNED_DIR": (_text, None),
    "AUTOTUNED_REMOTE": (_text, None),
    "AUTOTUNED_LOG": (_log_level, "warning"),
    "AUTOTUNED_CUDNN_LIBRARY": (_text, None),
    "AUTOTUNED_MIOPEN_LIBRARY": (_text, None),
    "AUTOTUNED_HIP_LIBRARY": (_text, None),
    "AUTOTUNED_ONEDNN_LIBRARY": (_text, None),
}

_values: dict[str, Any] = {}


def parse(name: str, value: Any, parser: Parser) -> Any:
    try:
        return parser(value)
    except ValueError as wanted:
        raise ArgumentError(f"{name} is {value!r}; use {wanted}") from None


def _parse_setting(name: str, value: Any) -> Any:
    parser, default = SETTINGS[name]
    return default if value is None or (isinstance(value, str) and not value.strip()) else parse(name, value, parser)


def peek(name: str) -> Any:
    """What `get` would return now, leaving the program free to set the variable later."""
    return _values[name] if name in _values else _parse_setting(name, os.environ.get(name))


def get(name: str) -> Any:
    """What `update` set, else what the environment said when the setting was first needed."""
    if name not in _values:
        _values[name] = peek(name)
    return _values[name]


def update(values: Mapping[str, Any]) -> set[str]:
    """Set all of `values`, or none if one is bad, and return the names that changed. None restores a default."""
    parsed = {name: _parse_setting(name, value) for name, value in values.items()}
    changed = {name for name, value in parsed.items() if name not in _values or _values[name] != value}
    _values.update(parsed)
    if "AUTOTUNED_LOG" in changed:
        apply_log_level()
    return changed


def check_environment() -> None:
    """Raise now for any bad variable, rather than in the middle of a job."""
    for name in SETTINGS:
        get(name)


def apply_log_level() -> None:
    logger = logging.getLogger("autotuned")
    logger.setLevel(get("AUTOTUNED_LOG").upper())
    # Without a handler, logging would show warnings alone.
    if logger.level < logging.WARNING and not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
