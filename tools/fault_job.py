"""One job of the fault campaign: it trains until its input ends, and tells what happened as lines of JSON."""

import functools
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import autotuned as at
from autotuned.cache.client import Client
from autotuned.cache.key import Key
from autotuned.cache.record import Record
from autotuned.runtime.process import process

_PROBLEMS_A_ROUND = 3
_TIMED = ("lookup", "claim", "release", "claim_device", "release_device", "trying", "submit", "note_seen", "report")


def _tell(**event: Any) -> None:
    print(json.dumps(event), flush=True)


class _Job:
    def __init__(self) -> None:
        self.orders: dict[str, Any] = {}
        self.longest_wait_s = 0.0
        client = process().client
        for name in _TIMED:
            setattr(client, name, self._timed(getattr(client, name)))
        for name, watcher in (("trying", self._trying), ("submit", functools.partial(self._submit, client))):
            setattr(client, name, functools.partial(watcher, getattr(client, name)))

    def step(self) -> None:
        first = self.orders["round"] * _PROBLEMS_A_ROUND
        before = self._tuned_calls()
        for problem in range(first, first + _PROBLEMS_A_ROUND):
            _convolve_and_check(problem)
        tuned = self._tuned_calls() - before == _PROBLEMS_A_ROUND
        choices = list(at.choices().items())[-_PROBLEMS_A_ROUND:]
        at.step()
        _tell(round=self.orders["round"], choices=choices if tuned else None, wait_s=self.longest_wait_s)
        self.longest_wait_s = 0.0

    def _tuned_calls(self) -> int:
        return process().ledger.total().tuned

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            began = time.monotonic()
            result = method(*arguments)
            self.longest_wait_s = max(self.longest_wait_s, time.monotonic() - began)
            return result

        return timed

    def _trying(self, trying: Callable[..., None], key: Key, candidate: str | None) -> None:
        """Here the job holds a lease for certain, so this is where it takes the signal that it was ordered to."""
        trying(key, candidate)
        if candidate and (number := self.orders.pop("signal", None)):
            os.kill(os.getpid(), signal.Signals(number))

    def _submit(self, client: Client, submit: Callable[..., Any], record: Record) -> Any:
        began = time.monotonic()
        stored = submit(record)
        if not client._unsaved.get(record.key.digest):
            _tell(acknowledged=record.key.id, at=began)
        return stored


def _convolve_and_check(problem: int) -> None:
    rng = np.random.default_rng(problem)
    x = rng.standard_normal((1, 2 + problem // 900, 3 + problem // 30 % 30, 3 + problem % 30), np.float32)
    w = rng.standard_normal((4, x.shape[1], 3, 3), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    np.testing.assert_allclose(at.conv(x, w), np.einsum("nchwrs,kcrs->nkhw", windows, w), atol=1e-3)


def main() -> None:
    job = _Job()
    while True:
        if select.select([sys.stdin], [], [], 0.03 if job.orders else None)[0]:
            if not (lines := os.read(sys.stdin.fileno(), 1 << 16).splitlines()):
                return
            job.orders = json.loads(lines[-1])
        job.step()


if __name__ == "__main__":
    main()
