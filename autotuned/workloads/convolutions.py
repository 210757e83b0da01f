"""Convolutions as tables and drivers give them: by channel counts, not by the weight's shape."""

from collections.abc import Iterable, Sequence
from typing import Any

from autotuned.base.errors import ArgumentError
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.problem import ConvProblem


def convolutions(
    x: Sequence[int],
    out_channels: int,
    kernel: Sequence[int],
    *,
    directions: Iterable[str] = DIRECTIONS,
    groups: int = 1,
    transposed: bool = False,
    bias: bool = False,
    **fields: Any,
) -> list[ConvProblem]:
    """One problem for each direction; the bias goes to the forward pass alone."""
    if x[1] % groups or out_channels % groups:
        raise ArgumentError(
            f"groups is {groups}; it must divide both the {x[1]} input and the {out_channels} output channels"
        )
    channels = (x[1], out_channels // groups) if transposed else (out_channels, x[1] // groups)
    fields |= {"input": tuple(x), "weight": (*channels, *kernel), "groups": groups, "transposed": transposed}
    return [ConvProblem(direction=way, bias=bias and way == "forward", **fields) for way in directions]
