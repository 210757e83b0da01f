"""Steps, policies and status, as programs call them."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from autotuned.base import settings, validate
from autotuned.base.policy import TuningPolicy
from autotuned.runtime import scopes
from autotuned.runtime.ledger import share
from autotuned.runtime.process import process
from autotuned.runtime.scopes import Scope


def step() -> None:
    """End an iteration: search what it queued, report its counts, and take over what others have found."""
    process().program_steps = True
    process().step()


def settle(timeout: float = 60) -> bool:
    """Search or await every problem seen so far, whatever the switch says. True if all are tuned."""
    deadline = time.monotonic() + validate.real("timeout", timeout)
    process().catch_up(math.inf)
    problems = process().problems
    states = problems.all()
    problems.take_news(None)
    if not settings.get("AUTOTUNED_FROZEN"):
        wanted = [s for s in states if scopes.in_force(s.subject.device, None).policy != TuningPolicy.DB_CLEAN]
        list(process().scheduler.complete(wanted, deadline))
    # Every winner is loaded now, so that a capture which follows has nothing left to do.
    tuned = [bool(state.ranked()) and (state.choose().tuned or state.ignores_winners) for state in states]
    return all(tuned)


def autotune_status() -> dict[str, Any]:
    """This process's counts. A hit is a call that had a choice already; a tuned call ran a measured winner."""
    total = process().ledger.total()
    return {
        "step_id": process().ledger.step_id,
        "cache_size": sum(state.running is not None for state in process().problems.all()),
        "cache_hit_rate": share(total.hits, total),
        "hits": total.hits,
        "misses": total.misses,
        "tuned_rate": share(total.tuned, total),
        "searches": total.searches,
        "search_seconds": total.search_seconds,
        "step_hit_rates": process().ledger.step_hit_rates(),
    }


def choices() -> dict[str, str]:
    """Each problem that this process has met, as text, and the candidate that runs for it."""
    process().catch_up(math.inf)
    states = sorted((state for state in process().problems.all() if state.running), key=lambda state: state.last_used)
    return {str(state.subject): state.choose().name for state in states}


@contextlib.contextmanager
def tuning_policy(policy: TuningPolicy | int | str) -> Iterator[None]:
    """Set the policy for the whole process, so that it covers the backward pass's threads too."""
    scope = Scope(settings.parse("policy", policy, settings.parse_policy))
    scopes.blocks.append(scope)
    process().policy_changed()
    try:
        yield
    finally:
        scopes.blocks.remove(scope)
        process().policy_changed()
