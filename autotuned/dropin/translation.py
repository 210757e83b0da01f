"""How an operator's aten.py says what one of PyTorch's calls comes to.

A translation is made once for each signature, and holds no tensor. Python follows it, and so does the native hook.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from autotuned.base.layout import Shape
from autotuned.core.problem import Problem


class Declined(Exception):
    """The call is PyTorch's to run, or to refuse."""


class Given(NamedTuple):
    """The call's argument at this position."""

    position: int


class Derived(NamedTuple):
    """The result of another ATen operator. Its arguments are Given, Derived or plain numbers and lists."""

    overload: Any
    arguments: tuple[Any, ...]


class Empty(NamedTuple):
    """A tensor with no elements, which some operators return."""

    dtype: torch.dtype


class Output(NamedTuple):
    """An operand that one of the parts writes."""

    name: str
    part: int = 0


class Part(NamedTuple):
    """One problem of the call."""

    problem: Problem
    inputs: Mapping[str, Given | Derived]  # by operand; the first is never None
    scalars: Sequence[Given | float] = ()
    strides: Mapping[str, Shape] = {}  # of its results, where they are not the operand's own


class Translation(NamedTuple):
    """A call with several parts ends in a mask of the results wanted. PyTorch gets it for the parts that it runs."""

    parts: Sequence[Part]
    results: Sequence[Output | Derived | Empty | None]


class AtenKernel(NamedTuple):
    name: str  # of the ATen operator
    translate: Callable[..., Translation]  # takes the Settings and then the call's arguments; raises Declined
    is_forward: bool = False  # an optimizer's step counts as one only if such a call came before it
    masked_parts: int = 0  # how many of the mask's first results are each a problem, where the call has several
    # Picks out the problems that PyTorch's kernel is known to get wrong. Ours runs for those from the first call on,
    # or raises. It is not asked at first sight about a call with a flag that is off, as `training` is in inference.
    is_wrong_for: Callable[[Any], bool] | None = None


def outputs(*names: str) -> list[Output | Derived | Empty | None]:
    return [Output(name) for name in names]
