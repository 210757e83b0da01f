"""The rewrites, on top of a device's own convolutions."""

import contextlib

from autotuned.base.errors import BackendError
from autotuned.core.device import Device
from autotuned.core.families import Families
from autotuned.operators import matmul
from autotuned.operators.conv.rewrites.products import Im2col, Patches, Pointwise
from autotuned.operators.conv.rewrites.reposed import (
    JoinedOutputs,
    MergedGroups,
    OtherLayout,
    PaddedChannels,
    PaddedGroups,
    SpaceToDepth,
)
from autotuned.operators.conv.rewrites.split import BatchSplit
from autotuned.operators.conv.rewrites.unfused import Unfused

_REWRITES = (
    Pointwise,
    Patches,
    Im2col,
    SpaceToDepth,
    JoinedOutputs,
    MergedGroups,
    PaddedChannels,
    PaddedGroups,
    OtherLayout,
)


def with_rewrites(own: Families, device: Device) -> Families:
    inner = [*own, *device.passes]
    with contextlib.suppress(BackendError):  # without a matmul, the rewrites that pose one offer nothing
        inner += matmul.OPERATOR.families(device)
    rewrites = [rewrite(inner) for rewrite in _REWRITES]
    plain = [*own, *rewrites, BatchSplit(inner, rewrites)]
    return [*plain, Unfused(plain)]
