"""All who offer candidates on a device."""

import functools
from collections.abc import Sequence

from autotuned.backends.device import Device
from autotuned.backends.plan import Family
from autotuned.rewrites.unfused import Unfused


@functools.cache
def offered_families(device: Device) -> Sequence[Family]:
    """The backend's own families, then the rewrites: the order in which their guesses are preferred."""
    return [*device.families, Unfused(device.families)]
