"""One of our kernels in PyTorch's dispatcher, as registered from Python."""

from collections.abc import Callable
from typing import Any

import torch

from autotuned.core.operator import Operator
from autotuned.dropin.platform import Platform, qualified
from autotuned.dropin.translation import AtenKernel

# A light operator's Python kernel is for the hook alone. It is registered for a device that no tensor is on.
_SPARE_KEY = "PrivateUse3"


class Registration:
    def __init__(
        self, number: int, operator: Operator, platform: Platform, aten: AtenKernel, function: Callable[..., Any]
    ) -> None:
        self.number, self.operator, self.platform, self.aten = number, operator, platform, aten
        self._library = torch.library.Library(qualified(aten.name).partition("::")[0], "IMPL")  # type: ignore[no-untyped-call]
        self._key = _SPARE_KEY if aten.light else platform.key
        self._library.impl(aten.name, function, self._key, allow_override=True)  # type: ignore[no-untyped-call]
        self._description = self._describe_current()

    @property
    def is_on_top(self) -> bool:
        """False once another library has overridden the operator, and may be calling our kernel as the one before."""
        return self._describe_current() == self._description

    def remove(self) -> None:
        self._library._destroy()  # type: ignore[no-untyped-call]

    def _describe_current(self) -> str:
        return repr(torch.library.get_kernel(qualified(self.aten.name), self._key))
