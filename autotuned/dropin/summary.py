"""The one line at exit."""

import logging
import multiprocessing
import sys

import torch

from autotuned.base import settings
from autotuned.dropin import optimizer_steps
from autotuned.dropin.hook.bridge import HOOK
from autotuned.runtime import declined, payoff, window
from autotuned.runtime.process import SIGHTINGS, process

# The job may be a run for `tune --seen`, which needs all of its problems. But one that could search, and has met more
# calls than any one model makes, has ever new sizes, and must not be held up for them.
_CATCH_UP_S, _LEAST_CATCH_UP_S = 3.0, 0.1
_MOST_CALLS_OF_A_MODEL = 500


def print_summary() -> None:
    line = _what_was_tuned() or _why_nothing_was()
    settings.apply_log_level()
    if line and logging.getLogger("autotuned").isEnabledFor(logging.WARNING):
        sys.stderr.write(f"autotuned: {line}\n")  # in one write, so that the lines of several ranks don't mix


def _what_was_tuned() -> str | None:
    if not (started := process.if_made()):
        return None
    searches = window.switch_is_on() and not any(state.ignores_winners for state in started.problems.all())
    spare_s = max(_LEAST_CATCH_UP_S, payoff.SHARE_FOR_UNSTEADY * started.scheduler.job_s)
    is_hurried = searches and len(SIGHTINGS.unplanned()) > _MOST_CALLS_OF_A_MODEL
    started.catch_up(min(spare_s, _CATCH_UP_S) if is_hurried else _CATCH_UP_S)
    if not (states := started.problems.all()):
        return None
    total, tuned = started.ledger.total(), sum(bool(state.ranked()) and not state.ignores_winners for state in states)
    searched = (
        f"{total.searches} searched here in {total.search_seconds:.1f} s" if total.searches else "none searched here"
    )
    if searches and window.leaves_it_to_us() and not (tuned or total.searches):
        searched = _why_nothing_was_searched() or searched
    pace = f"; the last steps took {1e3 * step_s:,.1f} ms each" if (step_s := started.ledger.step_seconds()) else ""
    return f"{tuned} of {len(states)} problems tuned ({searched}){pace}"


def _why_nothing_was_searched() -> str | None:
    if settings.get("AUTOTUNED_FROZEN") or not settings.get("AUTOTUNED_BUDGET_S"):
        return None
    if any(state.failure for state in process().problems.all()):
        return None
    if HOOK.is_being_built() and any(state.subject.device.name == "cpu" for state in process().problems.all()):
        return "searches were waiting for the native hook's build"
    return "the job ended before any had recurred enough for a search"


def _why_nothing_was() -> str | None:
    """Nothing is said by a process that merely imports PyTorch, such as a launcher or a worker."""
    if not window.switch_is_on() or multiprocessing.parent_process():
        return None
    if declined.reasons:
        operator, reason = next(iter(declined.reasons))
        return f"nothing was tuned, since every call was left to PyTorch ({operator}: {reason})"
    has_worked = optimizer_steps.has_trained or torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if has_worked and not process.if_made():
        return "nothing was tuned, since the job ran no operator that autotuned takes"
    return None
