"""One process searches a key, and the others wait for it.

Unlike an operator, a kernel has nothing to run meanwhile. Every wait has a deadline, since the searcher's trials may
be waiting for this very process, if the kernel communicates.
"""

import functools
import random
import time

from autotuned.cache.record import UNLIMITED, Stored
from autotuned.runtime.process import process
from autotuned.runtime.state import ProblemState
from autotuned.search.choice import is_banned, rank
from autotuned.search.contest import Terms
from autotuned.triton_tuning.internals import Launch
from autotuned.triton_tuning.subject import KernelSubject
from autotuned.triton_tuning.trials import Trials

PATIENCE_S = 10.0
PATIENCE_A_CONFIG_S = 1.0  # several times what Triton's default trial takes
_POLL_S = 0.02


def search_or_await(state: ProblemState, subject: KernelSubject, launch: Launch) -> Trials | None:
    """This process's trials, or None if another's record has made them needless."""
    client = process().client
    try:
        patience_s = _await_turn(state, subject, launch)
        return _search(state, subject, patience_s) if state.needs_search else None
    finally:
        client.release(subject.key)


def _await_turn(state: ProblemState, subject: KernelSubject, launch: Launch) -> float:
    """Wait for the key's lease or for a record. Returns the seconds of patience that are left."""
    patience_s = PATIENCE_S + PATIENCE_A_CONFIG_S * len(subject.configs)
    # Compiling is most of a search. Each process that waits takes the configs in an order of its own, and the
    # searcher then finds them in Triton's cache of compiled kernels. The program's random state is left alone.
    uncompiled = random.Random().sample(list(subject.configs), len(subject.configs))
    while True:
        granted, stored = process().client.claim(subject.key)
        state.adopt(stored)
        if state.stored.record:
            state.choose()  # finds out whether the winner compiles
        if granted or not state.needs_search or patience_s <= 0:
            return patience_s
        if not uncompiled:
            time.sleep(_POLL_S)
            patience_s -= _POLL_S
        elif not is_banned(name := uncompiled.pop(), stored.bans):
            launch.compile(subject.configs[name])


def _search(state: ProblemState, subject: KernelSubject, patience_s: float) -> Trials:
    client, key, device, began = process().client, subject.key, subject.device.identity, time.perf_counter()
    announce = functools.partial(client.trying, key)
    trials = subject.begin_search(Terms(state.stored, announce=announce), UNLIMITED, state.policy)
    trials.wait_until_built()
    deadline = time.monotonic() + patience_s
    try:
        while trials.has_device and not client.claim_device(device):
            trials.has_device = time.monotonic() < deadline
            time.sleep(_POLL_S)
        record = trials.measure()
    finally:
        client.release_device(device)
    process().ledger.add_search(key.group, time.perf_counter() - began, finished=True)
    # If several have searched, the first record stands, since its maker is already running its winner.
    state.adopt(client.lookup(key))
    if state.stored.record:
        state.choose()
    if state.needs_search and rank(Stored(record)):
        state.adopt(client.submit(record))
    state.searched = True
    return trials
