"""Measure the daemon on a store of made-up records: start, look-ups, memory, and the commands."""

import contextlib
import dataclasses
import functools
import multiprocessing
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import TypeVar

import click
import psutil

from autotuned.cache import admin, codec, snapshot
from autotuned.cache.client import Client
from autotuned.cache.entry import Entry, seal
from autotuned.cache.key import Key
from autotuned.cache.launch import connect_or_start
from autotuned.cache.record import Record
from autotuned.cache.usage import GroupUsage, StepUsage
from tools.scratch_store import scratch_store
from tools.synthetic import make_key, make_record

T = TypeVar("T")

_KEYS_A_CLIENT = 2000
_MEASURER = """
import resource, subprocess, sys, time
began = time.perf_counter()
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as command:
    command.stdout.read(1)
    first = time.perf_counter()
    while command.stdout.read(1 << 16):
        pass
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(first - began, time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(command.returncode)
"""
_barrier: Barrier


def _entries(records: int, trials: int, changed_every: int = 0) -> Iterator[Entry]:
    """One record in `changed_every`, if that is given, has other times, and one in a hundred more is added."""
    usual, changed = ([codec.encode_record(_record(index, seed, trials)) for index in range(100)] for seed in (0, 1))
    keys = map(make_key, range(records + (records // 100 if changed_every else 0)))
    for digest, packed, index in sorted((key.digest, key.packed, index) for index, key in enumerate(keys)):
        model = (changed if changed_every and index % changed_every == 0 else usual)[index % 100]
        yield seal(codec.RECORD + digest, model.rank, packed, model.body)


def _record(index: int, seed: int, trials: int) -> Record:
    return dataclasses.replace(make_record(index, seed=seed, trials=trials))


def _seconds(action: Callable[[T], object], argument: T) -> float:
    began = time.perf_counter()
    action(argument)
    return time.perf_counter() - began


def _heap_megabytes() -> float:
    memory = psutil.Process(admin.status()["pid"]).memory_info()
    return float(memory.rss - memory.shared) / 1e6


def _decoding_client() -> Callable[[Key], object]:
    client = Client()
    return lambda key: client.lookup(key).record


def _bare_client() -> Callable[[Key], object]:
    """It fetches a record's bytes and no more, and so leaves more of a small machine to the daemon."""
    connection = connect_or_start(admin.current_location(create=False))
    connection.greet(deadline := time.monotonic() + 3600)
    return lambda key: connection.ask(("lookup", key.digest), deadline)[1][0]


def _look_up_for(kind: str, seconds: float, records: int, seed: int) -> tuple[int, float]:
    """The look-ups that one client made, and the processor time that they cost it."""
    keys = [make_key(index) for index in random.Random(seed).choices(range(records), k=_KEYS_A_CLIENT)]
    assert all(key.digest for key in keys)
    look_up = _CLIENTS[kind]()
    _barrier.wait()
    count, end, began = 0, time.monotonic() + seconds, time.process_time()
    while time.monotonic() < end:
        assert look_up(keys[count % len(keys)])
        count += 1
    return count, time.process_time() - began


_CLIENTS = {"fetching": _bare_client, "fetching and decoding": _decoding_client}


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
        usage = {"conv": GroupUsage(hits=100, tuned=100).counts()}
        reports = [_seconds(client.report, StepUsage(step, usage)) for step in range(2000)]
    for name, times in (("lone look-up", lookups), ("a step's report", reports)):
        median, worst = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"{name:38}{median * 1e3:8.3f} ms (99th percentile {worst * 1e3:.3f})")


def _measure_many_clients(kind: str, records: int, clients: int, seconds: float) -> None:
    global _barrier
    context = multiprocessing.get_context("fork")
    _barrier = context.Barrier(clients)
    daemon = psutil.Process(admin.status()["pid"])
    before = sum(daemon.cpu_times()[:2])
    with ProcessPoolExecutor(clients, context) as pool:
        results = pool.map(functools.partial(_look_up_for, kind, seconds, records), range(clients))
        count, client_s = map(sum, zip(*results, strict=True))
    daemon_s = sum(daemon.cpu_times()[:2]) - before
    print(
        f"{f'{clients} clients, {kind}':38}{count / seconds:8.0f} look-ups a second; processor time of each: "
        f"{daemon_s / count * 1e6:.0f} us in the daemon, {client_s / count * 1e6:.0f} us in the client"
    )


def _measure_command(title: str, *arguments: object) -> None:
    """Processor time is that of the command, its children and the daemon. Memory is the largest process's."""
    daemon = psutil.Process(admin.status()["pid"])
    # A child's peak memory begins as that of the process that starts it, so a small one does.
    command = [sys.executable, "-c", _MEASURER, sys.executable, "-m", "autotuned", *map(str, arguments)]
    before = sum(daemon.cpu_times()[:2])
    first_s, all_s, processor_s, peak_kb = map(float, subprocess.check_output(command).split())
    processor_s += sum(daemon.cpu_times()[:2]) - before
    print(
        f"{title:38}{all_s:8.2f} s (first result after {first_s:.2f} s); "
        f"{processor_s:.2f} s of processor time, {peak_kb / 1e3:.0f} MB"
    )


def _measure_commands(source: Path, records: int, trials: int) -> None:
    _measure_command("ls", "ls")
    _measure_command("ls --group, which all are of", "ls", "--group", "conv")
    _measure_command("ls --group, which none is of", "ls", "--group", "matmul")
    with admin.Admin() as cache:
        cache.ban(None, "cudnn")
    _measure_command("unban --all", "unban", "--all", "cudnn")
    for title, changed_every in ("diff, 1% changed and 1% added", 100), ("diff, all changed and 1% added", 1):
        snapshot.write(later := source.with_name("later"), _entries(records, trials, changed_every))
        _measure_command(title, "diff", source, later)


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
        _measure_commands(source, records, trials)
        _measure_one_client(records)
        for kind in _CLIENTS:
            _measure_many_clients(kind, records, clients, seconds)
        print(f"the daemon's heap                     {_heap_megabytes():8.1f} MB")


if __name__ == "__main__":
    main()
