"""What the family needs to know of each kind of computation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from autotuned._native.onednn import Kernel
from autotuned.devices.cpu.onednn.program import Program

# The layouts that a kernel may compute in.
ANY = "any"  # oneDNN's choice, often with blocks of channels
OWN = "own"  # the caller's
OTHER = "other"  # channels last where the caller's are first, and the reverse


class Operation(ABC):
    layouts: Sequence[str] = (OWN,)  # the likeliest first
    arguments: Sequence[int] = ()  # those whose layouts tell one candidate from another
    suspect = False  # some of its kernels are known to go wrong without an error

    @abstractmethod
    def kernel(self, layout: str, slope: float) -> Kernel | None: ...

    @abstractmethod
    def assemble(self, program: Program, kernel: Kernel, slope: float) -> None:
        """Add `kernel` to `program`, with all that must come before and after it."""
