"""Why imported records would not be hits on this machine."""

import functools
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from autotuned.cache.admin import Imported, Platform
from autotuned.cache.key import KEY_VERSION
from autotuned.cli.devices import threads_of, with_hardware
from autotuned.core.device import Device
from autotuned.devices.registry import present_devices
from autotuned.operators.registry import libraries

_OTHER_RELEASE = "made by a release of autotuned that has other keys"
_distributions = functools.cache(metadata.packages_distributions)


def foreign_records(imported: Imported) -> list[dict[str, Any]]:
    devices = present_devices()
    found = [
        {"model": platform.device, "library": platform.library, "records": records, "reason": reason}
        for platform, records in imported.platforms.most_common()
        if (reason := _objection(platform, devices))
    ]
    unreadable = {"model": None, "library": None, "records": imported.unreadable, "reason": _OTHER_RELEASE}
    return found + [unreadable] * bool(imported.unreadable)


def _objection(platform: Platform, devices: Sequence[Device]) -> str | None:
    if platform.key_version != KEY_VERSION:
        return _OTHER_RELEASE
    if not (alike := with_hardware(platform.device, devices)):
        here = " and ".join(dict.fromkeys(f"{device.model} with {device.library}" for device in devices))
        return f"made on {platform.device} with {platform.library}, while here there is {here}"
    device = alike[0]
    if (here := _counterpart(platform.library, device)) != platform.library:
        return f"made with {platform.library}, while here there is {here}"
    if device.model != platform.device:
        made, now = threads_of(platform.device), threads_of(device.model)
        return f"made for jobs with OMP_NUM_THREADS={made}, while here the default is {now}"
    return None


def _counterpart(library: str, device: Device) -> str:
    """This machine's library in the place of `library`, which for a tunable function is its arrays' package."""
    name = library.partition(" ")[0]
    if here := [known for known in libraries(device) if known.partition(" ")[0] == name]:
        return here[0]
    if name == "python":
        return library
    if name not in _distributions():
        return f"no {name}"
    installed = f"{name} {metadata.version(_distributions()[name][0])}"
    return library if library.partition("+")[0] == installed else installed  # PyTorch's metadata may lack its "+cu128"
