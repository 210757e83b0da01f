"""What the family needs to know of each kind of computation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from autotuned._native.onednn import Kernel
from autotuned.backends.onednn.program import Program

ANY = "any"  # oneDNN's choice, mostly with blocks of channels
OWN = "own"  # the caller's
OTHER = "other"  # channels last where the caller's are first, and the reverse


class Route(NamedTuple):
    """The layout and type that a kernel computes in."""

    layout: str
    dtype: str


class Operation(ABC):
    dtype: str
    layouts: Sequence[str] = (OWN,)  # the likeliest first
    arguments: Sequence[int] = ()  # those whose layouts tell one candidate from another
    constant: int | None = None  # the index of a scalar that oneDNN compiles into the kernel

    def routes(self) -> list[Route]:
        """Many CPUs have no 16-bit kernels, or slow ones, so those types may also go through float32."""
        return [Route(layout, dtype) for dtype in dict.fromkeys((self.dtype, "float32")) for layout in self.layouts]

    @abstractmethod
    def kernel(self, route: Route, constant: float) -> Kernel | None: ...

    @abstractmethod
    def assemble(self, program: Program, kernel: Kernel, route: Route, constant: float) -> None:
        """Add `kernel` to `program`, with all that must come before and after it."""
