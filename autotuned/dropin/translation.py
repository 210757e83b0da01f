"""How an operator's aten.py says what one of PyTorch's calls comes to.

A translation is made once for each signature, and holds no tensor. Python follows it, and so does the native hook.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch

from autotuned.base.layout import Shape
from autotuned.core.problem import Problem
from autotuned.dropin.links import Link, Role

# These are not ATen's. The hook calls them to have a chain planned, with a tensor on the device and a description.
PLANNERS = CHAIN_PLANNER, CONV_PLANNER = "autotuned::plan_chain", "autotuned::plan_conv_chain"
for _planner in PLANNERS:
    torch.library.define(_planner, "(Tensor token, int[] description) -> int")
    torch.library.impl(_planner, "default", lambda token, description: 0)


class Declined(Exception):
    """The call is PyTorch's to run, or to refuse."""


class Given(NamedTuple):
    """The call's argument at this position. Each tensor of a list has a position of its own."""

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


class Choice(NamedTuple):
    """The result of a call that only says which of PyTorch's own kernels is to run. No plan is launched for it."""

    by_detail: Mapping[str, int]  # for our candidates
    stock: int
    unplanned: int  # for as long as the problem has no winner, and has not recurred enough to repay a search


class Stages(NamedTuple):
    """The result of a planner's call. The hook launches the plan's stages itself, on tensors that Python never sees."""

    unless: Collection[str] = ()  # families whose victory shows that fusing gains nothing


class Part(NamedTuple):
    """One problem of the call."""

    problem: Problem
    inputs: Mapping[str, Given | Derived]  # by operand; the first is never None; none with Stages
    scalars: Sequence[Given | float] = ()
    strides: Mapping[str, Shape] = {}  # of its results, where they are not the operand's own


class Translation(NamedTuple):
    """A call with several parts ends in a mask of the results wanted. PyTorch gets it for the parts that it runs."""

    parts: Sequence[Part]
    results: Sequence[Output | Given | Derived | Empty | Choice | Stages | None]


class Light(NamedTuple):
    """Marks an operator whose calls are too many and too short to go through Python. Only the native hook takes it.

    Whether that is built differs from node to node, so where repeatable results are asked for, PyTorch keeps it.
    """

    least_bytes: int = 0  # of a call's largest tensor; a smaller call is PyTorch's without being signed
    skips_uniform: bool = False  # and so is one whose tensors are dense, and alike in shape, strides and dtype
    skips_varying: bool = False  # and so are all, once the job's sizes have proved to vary and none has run ours


class AtenKernel(NamedTuple):
    name: str  # of the ATen operator, as in "convolution" or "add.Tensor"
    translate: Callable[..., Translation]  # takes the Settings and then the call's arguments; raises Declined
    is_forward: bool = False  # an optimizer's step counts as one only if such a call came before it
    masked_parts: int = 0  # how many of the mask's first results are each a problem, where the call has several
    # Picks out the problems that PyTorch's kernel is known to get wrong. Ours runs for those from the first call on,
    # or raises. It is not asked at first sight about a call with a flag that is off, as `training` is in inference.
    is_wrong_for: Callable[[Any], bool] | None = None
    # For a kernel that builds a plan for each size. In a job whose sizes vary, the hook asks this at a call's first
    # sight for results that need none, and uses them until the call has recurred. It takes the call's arguments.
    stand_in: Callable[..., Sequence[Derived | None] | None] | None = None
    light: Light | None = None
    # PyTorch's kernel is run once, and `translate` gets its results after the Settings. So it need not know the rules
    # for their shapes and strides, which change from release to release, and sees no call that PyTorch refuses.
    probes: bool = False
    is_choice: bool = False  # its result is a Choice, which depends on more than a stored signature can tell
    links: Mapping[str, Link] = {}  # only the planners have them
    companion: Callable[[], AbstractContextManager[Any]] = nullcontext  # lasts for as long as the kernel is installed


def links_of(kernels: Collection[AtenKernel]) -> dict[str, Link]:
    """Our own operators leave no pointer behind. Without a planner, fusion takes nothing.

    Fusion knows of writes only to a first argument, so it must treat a call with `out=` as any stranger's.
    """
    links = {name: link for kernel in kernels for name, link in kernel.links.items()}
    names = [kernel.name for kernel in kernels if not (kernel.links or kernel.is_choice)]
    readers = {name: Link(Role.READS) for name in names if not name.endswith(".out")}
    return readers | links if links else {}


def outputs(*names: str) -> list[Output | Given | Derived | Empty | Choice | None]:
    return [Output(name) for name in names]
