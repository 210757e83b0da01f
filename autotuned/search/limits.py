"""The limit under which this process chooses. The commands load this: no NumPy."""

from autotuned.base import settings
from autotuned.cache.record import UNLIMITED


def workspace_limit() -> int:
    mebibytes: int = settings.get("FLAGS_conv_workspace_size_limit")
    return UNLIMITED if mebibytes < 0 else min(mebibytes << 20, UNLIMITED)
