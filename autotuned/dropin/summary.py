"""The one line at exit."""

import logging
import sys

from autotuned.runtime.tuner import started


def print_summary() -> None:
    tuner = started()
    if tuner is None or not logging.getLogger("autotuned").isEnabledFor(logging.WARNING):
        return
    if not (entries := [entry for entry in tuner.attended() if entry.running]):
        return
    total, tuned = tuner.ledger.total(), sum(bool(entry.ranked()) for entry in entries)
    searched = (
        f"{total.searches} searched here in {total.search_seconds:.1f} s" if total.searches else "none searched here"
    )
    saved, span = (tuner.ledger.last_step(), "a step") if tuner.step_id >= 0 else (total, "in all")
    # A job that ends with the step that tuned it has not run its winners yet.
    saving = f", saving {max(saved.saved_seconds, 0) * 1e3:.1f} ms of kernel time {span}" if saved.tuned else ""
    # In one write, so that the lines of several ranks don't mix.
    sys.stderr.write(f"autotuned: {tuned} of {len(entries)} problems tuned ({searched}){saving}\n")
