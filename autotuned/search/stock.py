"""PyTorch's own kernel as a candidate, as far as a search needs to know of it."""

import contextlib
from abc import abstractmethod
from typing import Any

from autotuned.core.plan import Family


class StockFamily(Family[Any]):
    """Its one plan is timed and never checked: the program would run it anyway, and it writes to tensors of its own."""

    stock = True
    candidate: str  # the plan's full name
    call_overhead_us = 0.0  # what calling it from Python adds, which a job does not pay; known once it has run

    @abstractmethod
    def can_run(self) -> bool:
        """Whether the program's settings now give the problem's arithmetic. A search must not change them."""

    @abstractmethod
    def conditions(self) -> contextlib.AbstractContextManager[Any]:
        """Puts this thread where the dispatcher would have it when the kernel is called."""

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[int, object]:
        """Host memory as a job's results get it: an address, and the object that keeps it."""
