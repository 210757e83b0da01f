"""What of a user's function and its arguments goes into a key."""

import hashlib
import inspect
import marshal
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np

from autotuned.base.errors import ArgumentError, ArgumentTypeError

_DEEPEST = 4
_LONGEST_TEXT = 2000


def storable(what: str, value: object) -> Any:
    """`value` as the plain data that keys hold."""
    plain = _plain(what, value, _DEEPEST)
    if len(repr(plain)) > _LONGEST_TEXT:
        raise ArgumentError(f"{what} is over {_LONGEST_TEXT} characters long; keep only what decides the speed")
    return plain


def key_part(what: str, value: object) -> Any:
    """`storable`, for what a key holds as it is. Keys are UTF-8, which a file's name, for one, need not be."""
    plain = storable(what, value)
    try:
        msgpack.packb(plain)
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{what} holds {error.object!r}, which is not UTF-8 text; use another name") from None
    return plain


def _plain(what: str, value: object, depth: int) -> Any:
    if value is None or isinstance(value, bool | np.bool_):
        return None if value is None else bool(value)
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, float | np.floating) and value == value:
        return float(value)
    if isinstance(value, str | np.dtype) or type(value).__name__ == "dtype":
        return str(value)
    if isinstance(value, type) and issubclass(value, np.generic):
        return value.__name__
    if isinstance(value, Mapping) and depth:
        return tuple(sorted((_plain(what, item, depth) for item in value.items()), key=repr))
    if isinstance(value, list | tuple) and depth:
        return tuple(_plain(what, item, depth - 1) for item in value[:_LONGEST_TEXT])
    raise ArgumentTypeError(
        f"{what} holds a {type(value).__name__} that can't be stored; use None, bools, 64-bit integers, floats, "
        f"strings and dtypes, in tuples, lists or dicts at most {_DEEPEST} deep"
    )


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def named_values(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals that the function uses and what its closure holds, in the order of their names."""
    named = inspect.getclosurevars(function)
    return dict(sorted({**named.globals, **named.nonlocals}.items()))


def source_digest(function: Callable[..., Any]) -> str:
    """Of the function's source, and that of the Triton and CuPy kernels that it names."""
    function = inspect.unwrap(function)
    try:
        source: object = inspect.getsource(function)
    except OSError:  # typed in, so only its compiled form is left
        source = marshal.dumps(function.__code__.replace(co_filename="", co_firstlineno=1, co_linetable=b""), 2)
    kernels = [
        getattr(value, attribute, None)
        for value in named_values(function).values()
        for package, attribute in (("triton", "src"), ("cupy", "code"))
        if type(value).__module__.partition(".")[0] == package
    ]
    return digest(source, kernels)


def library_of(array: object) -> str:
    """The package that made an array, and its version."""
    package = type(array).__module__.partition(".")[0]
    return f"{package} {getattr(sys.modules.get(package), '__version__', '')}".strip()
