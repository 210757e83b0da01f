"""All who offer candidates on a device."""

import functools
from collections.abc import Sequence

from autotuned.backends.device import Device
from autotuned.backends.plan import Family
from autotuned.rewrites.products import Im2col, Patches, Pointwise
from autotuned.rewrites.reposed import JoinedOutputs, MergedGroups, OtherLayout, PaddedChannels, SpaceToDepth
from autotuned.rewrites.split import BatchSplit
from autotuned.rewrites.unfused import Unfused

_REWRITES = (Pointwise, Patches, Im2col, SpaceToDepth, JoinedOutputs, MergedGroups, PaddedChannels, OtherLayout)


@functools.cache
def offered_families(device: Device) -> Sequence[Family]:
    """The backend's own families, then the rewrites: the order in which their guesses are preferred."""
    rewrites = [rewrite(device.families) for rewrite in _REWRITES]
    plain = [*device.families, *rewrites, BatchSplit(device.families, rewrites)]
    return [*plain, Unfused(plain)]
