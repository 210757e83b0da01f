"""What `tune` is to do: lists of problems, each with the devices that share it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autotuned.base.errors import Error
from autotuned.cache.key import KEY_VERSION, Key
from autotuned.cli.devices import by_model, threads_of, with_hardware
from autotuned.core.device import Device
from autotuned.operators.registry import OPERATORS, libraries
from autotuned.workloads.workload import Item


@dataclass
class Share:
    devices: list[str]  # all of one model
    items: list[Item]
    variables: dict[str, str]  # for the processes that tune them


def of_workload(items: list[Item], devices: Sequence[Device], deterministic: bool) -> list[Share]:
    variables = {"FLAGS_cudnn_deterministic": "1"} if deterministic else {}
    return [Share([device.name for device in alike], items, variables) for alike in by_model(devices) if items]


def of_seen(
    seen: Iterable[tuple[Key, int]], devices: Sequence[Device], skipped: Counter[str], top: int | None
) -> list[Share]:
    """Each problem under the conditions of the job that met it, so that its record gets that job's key."""
    shares: dict[tuple[str, bool], Share] = {}
    for key, calls in seen:
        fitting = [device.name for device in with_hardware(key.device, devices) if key.library in libraries(device)]
        if key.group not in OPERATORS:
            skipped["problems of tunable functions"] += 1
        elif not fitting:
            skipped[f"problems seen on {key.device} with {key.library}"] += 1
        elif not (item := _item(key, calls)):
            skipped["problems seen by another release"] += 1
        elif top and sum(len(share.items) for share in shares.values()) >= top:
            skipped["problems beyond --top"] += 1
        else:
            variables = {"FLAGS_cudnn_deterministic": str(key.deterministic)}
            if threads := threads_of(key.device):
                variables["OMP_NUM_THREADS"] = str(threads)
            shares.setdefault((key.device, key.deterministic), Share(fitting, [], variables)).items.append(item)
    return list(shares.values())


def _item(key: Key, calls: int) -> Item | None:
    try:
        return Item(OPERATORS[key.group].problem(**key.problem), "", calls) if key.version == KEY_VERSION else None
    except (Error, TypeError):
        return None
