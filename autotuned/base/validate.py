"""Checks that turn what a user passed into a problem's plain, hashable fields."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotuned.base.errors import ArgumentError, ArgumentTypeError
from autotuned.base.layout import Shape

_LARGEST_INTEGER = 2**31 - 1
_MOST_ELEMENTS = 2**48


def integer(argument: str, value: Any, least: int, most: int = _LARGEST_INTEGER) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{argument} has {value!r} where an integer is needed")
    if not least <= operator.index(value) <= most:
        bound = f"at least {least}" if operator.index(value) < least else f"at most {most}"
        raise ArgumentError(f"{argument} has the value {value}; it must be {bound}")
    return operator.index(value)


def shape(argument: str, value: Any, dimensions: range) -> Shape:
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray):
        raise ArgumentTypeError(f"{argument} is {value!r}; pass a shape, as a tuple of integers")
    if len(value) not in dimensions:
        raise ArgumentError(
            f"{argument} has shape {tuple(value)}; it needs {dimensions[0]} to {dimensions[-1]} dimensions"
        )
    sizes = tuple(integer(argument, size, 0, _MOST_ELEMENTS) for size in value)
    if math.prod(sizes) > _MOST_ELEMENTS:
        raise ArgumentError(f"{argument} has shape {sizes}, past the limit of 2^48 elements; split it")
    return sizes


def per_axis(argument: str, value: Any, rank: int, least: int) -> Shape:
    """One integer for each spatial axis, from one for all or one for each."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, rank):
        raise ArgumentError(f"{argument} has {len(values)} values; give one, or one for each of {rank} spatial axes")
    return tuple(integer(argument, item, least) for item in values) * (rank // len(values))


def boolean(argument: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{argument} is {value!r}; pass True or False")
    return bool(value)


def real(argument: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{argument} is {value!r}; pass a number")
    return float(value)


def one_of(argument: str, value: Any, options: Sequence[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in options:
        raise ArgumentError(f"{argument} is {value!r}; use one of {', '.join(map(repr, options))}")
    return value
