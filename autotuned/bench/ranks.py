"""How the ranks of a job come to the same schedule.

They use the store of their process group, and go on with their steps while they wait. A collective of ours could hang
a rank whose peer is inside one of the script's.
"""

import json
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import torch.distributed as dist


class Schedule(NamedTuple):
    first_step: int
    turns: list[int]  # the steps of each, which either mode takes


def has_peers() -> bool:
    return dist.is_available() and dist.is_initialized()


def agree(
    topic: str, propose: Callable[[], Schedule], step: Callable[[], Iterator[None]]
) -> Generator[None, None, Schedule]:
    """The last rank to get here proposes for all. Until then, the others take one `step` after another."""
    if not has_peers():
        return propose()
    store = dist.PrefixStore(f"autotuned/{topic}", dist.distributed_c10d._get_default_store())  # type: ignore[attr-defined]
    if store.add("ready", 1) == dist.get_world_size():
        store.set("schedule", json.dumps(propose()))
    while not store.check(["schedule"]):
        yield from step()
    return Schedule(*json.loads(store.get("schedule")))
