"""Steps, policies and status, as programs call them."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from autotuned.base import settings, validate
from autotuned.base.policy import TuningPolicy
from autotuned.runtime import scopes
from autotuned.runtime.ledger import share
from autotuned.runtime.scopes import Scope
from autotuned.runtime.tuner import TABLE, tuner


def step() -> None:
    """End an iteration: search what it queued, report its counts, and take over what others have found."""
    tuner().program_steps = True
    tuner().step()


def settle(timeout: float = 60) -> bool:
    """Search or await every problem seen so far, whatever the switch says. True if all are tuned."""
    deadline = time.monotonic() + validate.real("timeout", timeout)
    entries = tuner().attended()
    for entry in entries:
        entry.adopt(tuner().client.lookup(entry.subject.key))
    if not settings.get("AUTOTUNED_FROZEN"):
        wanted = [e for e in entries if scopes.in_force(e.subject.device, None).policy != TuningPolicy.DB_CLEAN]
        list(tuner().complete(wanted, deadline))
    # Every winner is loaded now, so that a capture which follows has nothing left to do.
    return sum(bool(entry.ranked()) and entry.choose().tuned for entry in entries) == len(entries)


def autotune_status() -> dict[str, Any]:
    """This process's counts. A hit is a call that had a choice already; a tuned call ran a measured winner."""
    total = tuner().ledger.total()
    return {
        "step_id": tuner().step_id,
        "cache_size": sum(entry.running is not None for entry in tuner().attended()),
        "cache_hit_rate": share(total.hits, total),
        "hits": total.hits,
        "misses": total.misses,
        "tuned_rate": share(total.tuned, total),
        "searches": total.searches,
        "search_seconds": total.search_seconds,
        "step_hit_rates": list(tuner().ledger.step_hit_rates),
    }


def choices() -> dict[str, str]:
    """Each problem that this process has met, as text, and the candidate that runs for it."""
    entries = sorted((entry for entry in tuner().attended() if entry.running), key=lambda entry: entry.last_used)
    return {str(entry.subject): entry.choose().name for entry in entries}


@contextlib.contextmanager
def tuning_policy(policy: TuningPolicy | int | str) -> Iterator[None]:
    """Set the policy for the whole process, so that it covers the backward pass's threads too."""
    scope = Scope(settings.parse("policy", policy, settings.parse_policy))
    scopes.blocks.append(scope)
    TABLE.epoch += 1
    try:
        yield
    finally:
        scopes.blocks.remove(scope)
        TABLE.epoch += 1
