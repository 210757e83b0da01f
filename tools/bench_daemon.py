"""Measure the daemon on a store of made-up records: start, look-ups, memory, export and import."""

import contextlib
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from typing import TypeVar

import click
import psutil

from autotuned.cache import admin, codec, snapshot
from autotuned.cache.client import Client
from autotuned.cache.entry import Entry, seal
from autotuned.cache.usage import GroupUsage, StepUsage
from tools.scratch_store import scratch_store
from tools.synthetic import make_key, make_record

T = TypeVar("T")

_KEYS_A_CLIENT = 2000
_barrier: Barrier


def _entries(records: int, trials: int) -> Iterator[Entry]:
    model = codec.encode_record(make_record(0, trials=trials))
    for digest, packed in sorted((key.digest, key.packed) for key in map(make_key, range(records))):
        yield seal(codec.RECORD + digest, model.rank, packed, model.body)


def _seconds(action: Callable[[T], object], argument: T) -> float:
    began = time.perf_counter()
    action(argument)
    return time.perf_counter() - began


def _heap_megabytes() -> float:
    memory = psutil.Process(admin.status()["pid"]).memory_info()
    return float(memory.rss - memory.shared) / 1e6


def _look_up_for(seconds: float, records: int, seed: int) -> int:
    keys = [make_key(index) for index in random.Random(seed).choices(range(records), k=_KEYS_A_CLIENT)]
    assert all(key.digest for key in keys)
    with contextlib.closing(Client()) as client:
        client.lookup(keys[0])
        _barrier.wait()
        count, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            assert client.lookup(keys[count % len(keys)]).record
            count += 1
    return count


def _measure_one_client(records: int) -> None:
    starts = []
    for _ in range(5):
        admin.stop()
        with contextlib.closing(Client()) as client:
            starts.append(_seconds(client.lookup, make_key(0)))
    print(f"start on demand, to the first answer  {statistics.median(starts):8.2f} s")
    with contextlib.closing(Client()) as client:
        keys = [make_key(index) for index in random.choices(range(records), k=_KEYS_A_CLIENT)]
        lookups = [_seconds(client.lookup, key) for key in keys]
        usage = {"conv": GroupUsage(hits=100, tuned=100)}
        reports = [_seconds(client.report, StepUsage(step, usage)) for step in range(2000)]
    for name, times in (("lone look-up", lookups), ("a step's report", reports)):
        median, worst = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"{name:38}{median * 1e3:8.3f} ms (99th percentile {worst * 1e3:.3f})")


def _measure_many_clients(records: int, clients: int, seconds: float) -> None:
    global _barrier
    context = multiprocessing.get_context("fork")
    _barrier = context.Barrier(clients)
    with ProcessPoolExecutor(clients, context) as pool:
        count = sum(pool.map(_look_up_for, [seconds] * clients, [records] * clients, range(clients)))
    print(f"{f'{clients} clients':38}{count / seconds:8.0f} look-ups a second, each decoded")
    print(f"the daemon's heap                     {_heap_megabytes():8.1f} MB")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--records", type=click.IntRange(1, 1_000_000), default=100_000)
@click.option("--trials", type=click.IntRange(1), default=20, help="Candidates in each record.")
@click.option("--clients", type=click.IntRange(1), default=64)
@click.option("--seconds", type=click.FloatRange(0.1), default=5.0)
def main(records: int, trials: int, clients: int, seconds: float) -> None:
    with scratch_store() as scratch:
        source, copy = scratch / "source", scratch / "copy"
        snapshot.write(source, _entries(records, trials))
        print(f"{records} records of {trials} candidates, {source.stat().st_size / 1e6:.0f} MB")
        with admin.Admin() as cache:
            print(f"import                                {_seconds(cache.import_, [source]):8.2f} s")
            print(f"export                                {_seconds(cache.export, copy):8.2f} s")
            print(f"the daemon's heap after both          {_heap_megabytes():8.1f} MB")
        _measure_one_client(records)
        _measure_many_clients(records, clients, seconds)


if __name__ == "__main__":
    main()
