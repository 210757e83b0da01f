"""Going through many records on several cores. Decoding one and finding its winner takes a tenth of a millisecond."""

import contextlib
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

from autotuned.base.errors import Error
from autotuned.cache.admin import Admin
from autotuned.cache.snapshot import Snapshot

Task = TypeVar("Task")
Result = TypeVar("Result")

FEW_RECORDS = 2000
_MOST_PROCESSES = 8


def by_prefix(source: Admin | Snapshot, function: Callable[[bytes], Iterable[Result]]) -> Iterator[Result]:
    """`spread` over prefixes that cover all digests, in ascending order."""
    prefixes = [b""] if source.count() <= FEW_RECORDS else [bytes([first]) for first in range(256)]
    if isinstance(source, Admin):
        source.close()  # so that each process makes a connection of its own
    return spread(function, prefixes)


def spread(function: Callable[[Task], Iterable[Result]], tasks: Sequence[Task]) -> Iterator[Result]:
    """The results of each task in turn.

    A pool would run ahead of a slow reader, such as a pager, without bound. Here a full pipe holds each process back.
    """
    if (count := min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(tasks))) < 2:
        for task in tasks:
            yield from function(task)
        return
    pipes: list[Connection] = []

    def work(share: Sequence[Task], pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
        gc.set_threshold(100_000)  # records form no cycles, so collecting often would find nothing
        for inherited in pipes:  # or this process would not notice the command's end
            inherited.close()
        with contextlib.suppress(ConnectionError):
            try:
                for task in share:
                    pipe.send(list(function(task)))
            except (Error, OSError) as error:
                pipe.send(error)

    with contextlib.ExitStack() as stack:
        for index in range(count):
            ours, theirs = multiprocessing.Pipe()
            pipes.append(stack.enter_context(ours))
            with theirs:
                arguments = tasks[index::count], theirs
                multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True).start()
        for index in range(len(tasks)):
            try:
                results = pipes[index % count].recv()
            except EOFError:
                raise Error("a process that was reading records has died; is memory short?") from None
            if isinstance(results, Exception):
                raise results
            yield from results
