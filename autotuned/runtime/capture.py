"""Graph captures. While one is under way, on any thread, nothing is searched or checked."""

from collections.abc import Callable

from autotuned.base.caching import PerProcess
from autotuned.core.device import Device
from autotuned.search.vetting import is_measuring

# Streams that a call found capturing, each with what keeps its handle valid.
_streams = PerProcess(dict[tuple[Device, int], object])
# Frameworks' own ways of telling, which also know of captures that none of our calls has met.
detectors: list[Callable[[], bool]] = []
# What captured launches refer to. A graph may be replayed at any time, so these are never let go.
_kept: dict[int, object] = {}


def note(device: Device, stream: int, owner: object) -> None:
    _streams()[device, stream] = owner


def keep(*needed: object) -> None:
    _kept.update({id(item): item for item in needed})


def may_measure(device: Device) -> bool:
    """Whether this thread may run kernels of its own on the device now."""
    for capturing, stream in list(_streams()):
        if capturing.is_capturing(stream):
            return False
        _streams().pop((capturing, stream), None)
    return not (is_measuring() or device.is_capturing(0) or any(detector() for detector in detectors))
