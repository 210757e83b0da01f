"""The devices of this machine, each opened on first use."""

import re
from importlib import import_module

from autotuned.base.caching import PerProcess
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError
from autotuned.core.device import Device

# Best first. Each has a module `device` with `device_count()` and `open_device(ordinal)`.
PLATFORMS = ("cuda", "rocm", "cpu")

_opened = PerProcess(dict[str, Device])


def device_count(platform: str) -> int:
    """Raises BackendError, with the cure, where the platform's driver is missing."""
    count: int = import_module(f"autotuned.devices.{platform}.device").device_count()
    return count


def get_device(name: str | None = None) -> Device:
    """The device called "cpu", "cuda:N" or "rocm:N"; with no name, the best that works."""
    if name is None:
        return present_devices(most=1)[0]
    if not isinstance(name, str):
        raise ArgumentTypeError(f'device is {name!r}; name it as "cpu", "cuda:0" or "rocm:0"')
    if not (parts := re.fullmatch(r"cpu|(cuda|rocm)(?::(\d{1,4}))?", name)):
        raise ArgumentError(f'device is {name!r}; use "cpu", "cuda:N" or "rocm:N"')
    platform, ordinal = parts[1] or "cpu", int(parts[2] or 0)
    name = "cpu" if platform == "cpu" else f"{platform}:{ordinal}"
    if name not in _opened():
        if ordinal >= (count := device_count(platform)):
            raise ArgumentError(f"device is {name!r}, but this process sees {count} {platform} devices")
        _opened().setdefault(name, import_module(f"autotuned.devices.{platform}.device").open_device(ordinal))
    return _opened()[name]


def present_devices(most: int | None = None) -> list[Device]:
    """The GPUs that open, then the CPU. `autotuned doctor` says why one does not."""
    devices: list[Device] = []
    for platform in PLATFORMS[:-1]:
        try:
            devices += [get_device(f"{platform}:{ordinal}") for ordinal in range(device_count(platform))[:most]]
        except BackendError:
            continue
    return devices[:most] if most and len(devices) >= most else [*devices, get_device("cpu")]
