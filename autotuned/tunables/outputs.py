"""What a config gave, and whether another gave the same."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from autotuned.base.dtypes import Array
from autotuned.runtime.tensors.frameworks import framework_of
from autotuned.tunables.arguments import dtype_of, is_array

Outputs = list[tuple[Array, float]]

# Of the largest magnitude in the result. Configs sum in different orders, and float32 may be TF32.
TOLERANCES = {
    "bfloat16": 2e-2,
    "float16": 4e-3,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float64": 1e-8,
    "complex128": 1e-8,
}


def outputs(value: object) -> Iterator[tuple[Array, float]]:
    """Every array and number in a result, copied to the host, with its tolerance."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from outputs(item)
    elif is_array(value):
        yield framework_of(type(value)).to_numpy(value), TOLERANCES.get(dtype_of(value), 0.0)
    elif is_dataclass(type(value)):
        yield from outputs([getattr(value, field.name) for field in fields(value)])  # type: ignore[arg-type]
    elif isinstance(value, int | float | complex | str | bytes | np.generic):
        # A Python float may well have been summed in float32.
        yield np.array(value), TOLERANCES.get(dtype_of(value) if isinstance(value, np.generic) else "float32", 0.0)


def disagreement(got: Outputs, wanted: Outputs) -> str | None:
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
