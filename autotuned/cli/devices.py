"""The devices that a command is given, and whether stored keys fit them."""

import re
from collections.abc import Iterable, Sequence

from autotuned.base.errors import ArgumentError, BackendError
from autotuned.cli.output import note
from autotuned.core.device import Device
from autotuned.devices import registry

_THREADS = re.compile(r", threads=(\d+)$")


def named(words: Iterable[str]) -> list[Device]:
    """Each word lists devices between commas. "cuda" or "rocm" alone stands for all of that kind."""
    devices: list[Device] = []
    for name in (name.strip() for word in words for name in word.split(",")):
        try:
            devices += _all_of(name) if name in registry.PLATFORMS[:-1] else [registry.get_device(name)]
        except BackendError as error:
            raise ArgumentError(f"{name} can't be used: {error}") from None
    return list(dict.fromkeys(devices))


def _all_of(platform: str) -> list[Device]:
    return [registry.get_device(f"{platform}:{ordinal}") for ordinal in range(registry.device_count(platform) or 1)]


def best() -> list[Device]:
    """Every GPU that this process can see, else the CPU."""
    *gpus, cpu = registry.present_devices()
    if not gpus and any(map(_has_gpus, registry.PLATFORMS[:-1])):
        note("This machine has a GPU that can't be used, so the CPU is taken; `autotuned doctor` says why.")
    return gpus or [cpu]


def _has_gpus(platform: str) -> bool:
    try:
        return registry.device_count(platform) > 0
    except BackendError:
        return False


def by_model(devices: Iterable[Device]) -> list[list[Device]]:
    """Devices that have the same keys, and so can share the work."""
    alike: dict[tuple[str, str], list[Device]] = {}
    for device in devices:
        alike.setdefault((device.model, device.library), []).append(device)
    return list(alike.values())


def threads_of(model: str) -> int | None:
    """A CPU's model ends in the number of threads that the job ran."""
    return int(found[1]) if (found := _THREADS.search(model)) else None


def with_hardware(model: str, devices: Sequence[Device]) -> list[Device]:
    """Those of `devices` that are of `model`, whatever its number of threads."""
    return [device for device in devices if _THREADS.sub("", device.model) == _THREADS.sub("", model)]
