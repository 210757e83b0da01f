"""The one line at exit."""

import logging
import sys

from autotuned.runtime import payoff, window
from autotuned.runtime.process import process

# A job that searches nothing by itself may be a run for `tune --seen`, which needs all of its problems.
_CATCH_UP_S, _LEAST_CATCH_UP_S = 3.0, 0.1


def print_summary() -> None:
    if not (started := process.if_made()):
        return
    searches = window.switch_is_on() and not any(state.ignores_winners for state in started.problems.all())
    spare_s = max(_LEAST_CATCH_UP_S, payoff.SHARE_FOR_UNSTEADY * started.scheduler.job_s)
    started.catch_up(min(spare_s, _CATCH_UP_S) if searches else _CATCH_UP_S)
    states = started.problems.all()
    if not states or not logging.getLogger("autotuned").isEnabledFor(logging.WARNING):
        return
    total, tuned = started.ledger.total(), sum(bool(state.ranked()) for state in states)
    searched = (
        f"{total.searches} searched here in {total.search_seconds:.1f} s" if total.searches else "none searched here"
    )
    # In one write, so that the lines of several ranks don't mix.
    sys.stderr.write(f"autotuned: {tuned} of {len(states)} problems tuned ({searched})\n")
