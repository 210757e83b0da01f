"""A call's arguments, kept so that configs can be tried without touching the caller's arrays."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from autotuned.base.dtypes import Array
from autotuned.base.errors import ArgumentTypeError, OutOfMemory
from autotuned.runtime.tensors.frameworks import framework_of

# Of the largest magnitude in the result. Configs sum in different orders, and float32 may be TF32.
_TOLERANCES = {
    "bfloat16": 2e-2,
    "float16": 4e-3,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float64": 1e-8,
    "complex128": 1e-8,
}


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and hasattr(value, "dtype")


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _clone(array: Any) -> Any:
    framework = framework_of(type(array))
    try:
        return framework.clone(array)
    except framework.memory_errors:
        raise OutOfMemory("there is no memory for a copy of an argument in mutates") from None


@dataclass(frozen=True)
class Arguments:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    mutates: Collection[int | str]  # each argument both by position and by name

    def _items(self) -> list[tuple[int | str, Any]]:
        return [*enumerate(self.args), *sorted(self.kwargs.items())]

    def arrays(self) -> list[Any]:
        return [value for _, value in self._items() if is_array(value)]

    def mutated(self) -> list[Any]:
        changed = [(place, value) for place, value in self._items() if place in self.mutates and value is not None]
        for place, value in changed:
            if not is_array(value):
                raise ArgumentTypeError(f"mutates names argument {place!r}, a {type(value).__name__}; name arrays only")
        return [value for _, value in changed]

    def detached(self) -> "Arguments":
        """The same, with copies in place of the arrays that the function changes."""
        copies = {id(array): _clone(array) for array in self.mutated()}
        args = tuple(copies.get(id(value), value) for value in self.args)
        return Arguments(
            args, {name: copies.get(id(value), value) for name, value in self.kwargs.items()}, self.mutates
        )

    def restore(self, original: "Arguments") -> None:
        for array, pristine in zip(self.mutated(), original.mutated(), strict=True):
            framework_of(type(array)).copy(array, pristine)


def outputs(value: object) -> Iterator[tuple[Array, float]]:
    """Every array and number in a result, copied to the host, with its tolerance."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from outputs(item)
    elif is_array(value):
        yield framework_of(type(value)).to_numpy(value), _TOLERANCES.get(dtype_of(value), 0.0)
    elif is_dataclass(type(value)):
        yield from outputs([getattr(value, field.name) for field in fields(value)])  # type: ignore[arg-type]
    elif isinstance(value, int | float | complex | str | bytes | np.generic):
        # A Python float may well have been summed in float32.
        yield np.array(value), _TOLERANCES.get(dtype_of(value) if isinstance(value, np.generic) else "float32", 0.0)


def disagreement(got: list[tuple[Array, float]], wanted: list[tuple[Array, float]]) -> str | None:
    if [(array.shape, array.dtype.kind) for array, _ in got] != [
        (array.shape, array.dtype.kind) for array, _ in wanted
    ]:
        return "its outputs have other shapes or types"
    for index, ((ours, _), (theirs, tolerance)) in enumerate(zip(got, wanted, strict=True)):
        if theirs.dtype.kind not in "fc":
            agree = np.array_equal(ours, theirs)
        else:
            largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            agree = np.allclose(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True)
        if not agree:
            return f"output {index} has other values"
    return None
