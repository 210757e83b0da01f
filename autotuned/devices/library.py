"""Vendor libraries, found at run time, so that building needs no SDK."""

import ctypes
from collections.abc import Callable

from autotuned.base import settings
from autotuned.base.errors import BackendError


class Library:
    """A shared library, whose symbols Cython calls through the addresses that ctypes resolves."""

    def __init__(self, title: str, locate: Callable[[], str], cure: str, variable: str | None = None) -> None:
        """`locate` gives a path or soname, or raises OSError. The setting `variable` overrides it."""
        self.title = title
        chosen = settings.get(variable) if variable else None
        self._cure = f"correct or unset {variable}" if chosen else cure
        try:
            self.path: str = chosen or locate()
            self._loaded = ctypes.CDLL(self.path)
        except OSError as error:
            raise BackendError(f"{title} could not be loaded ({error}); {self._cure}") from None

    def has(self, symbol: str) -> bool:
        return hasattr(self._loaded, symbol)

    def address(self, symbol: str) -> int:
        if not self.has(symbol):
            raise BackendError(f"{self.title} at {self.path} has no symbol {symbol}; {self._cure}")
        return ctypes.cast(getattr(self._loaded, symbol), ctypes.c_void_p).value or 0
