"""Graph captures. While one is under way, on any thread, nothing may search, compile or synchronise."""

import os
from collections.abc import Callable

from autotuned.core.device import Device

# Streams that a call found capturing, each with what keeps its handle valid.
_streams: dict[tuple[Device, int], object] = {}
# Frameworks' own ways of telling, which also know of captures that none of our calls has met.
detectors: list[Callable[[], bool]] = []
# What captured launches refer to. A graph may be replayed at any time, so these are never let go.
_kept: dict[int, object] = {}


def note(device: Device, stream: int, owner: object) -> None:
    _streams[device, stream] = owner


def keep(*needed: object) -> None:
    _kept.update({id(item): item for item in needed})


def is_under_way() -> bool:
    for device, stream in list(_streams):
        if device.is_capturing(stream):
            return True
        _streams.pop((device, stream), None)
    return any(detector() for detector in detectors)


def _forget_streams() -> None:
    keep(*_streams.values())
    _streams.clear()


os.register_at_fork(after_in_child=_forget_streams)
