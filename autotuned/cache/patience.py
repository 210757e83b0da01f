"""A time limit for calls that can hang in the kernel, as any call on a dead network mount does."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from autotuned.base.errors import Error

T = TypeVar("T")


def within(seconds: float, function: Callable[[], T], subject: str) -> T:
    """What `function` returns or raises, or else an Error that says that `subject` does not answer."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    # Not an executor's thread, for which the interpreter would wait at exit.
    threading.Thread(target=call, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise Error(f"{subject} has not answered for {seconds:.0f} s")
    return outcome.result()
