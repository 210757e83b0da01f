"""Whether the switch lets this process search a problem on its own initiative."""

from autotuned.base import settings
from autotuned.runtime.state import Entry

# A change to one of these may take back an allowance that was given.
SETTINGS = {
    "FLAGS_use_autotune",
    "FLAGS_cudnn_exhaustive_search",
    "AUTOTUNED_TUNING_RANGE",
    "AUTOTUNED_BUDGET_S",
    "AUTOTUNED_POLICY",
}
_FIRST_SIGHT_ITERATIONS = 10
_STEPS_TO_RECUR = 20
_CALLS_TO_RECUR = 100


def switch_is_on() -> bool:
    return bool(settings.get("FLAGS_use_autotune") or settings.get("FLAGS_cudnn_exhaustive_search"))


def allowance_s(entry: Entry, iteration: int) -> float:
    """A problem met in this iteration may be searched while the process has spent less than this on searches."""
    budget: float = settings.get("AUTOTUNED_BUDGET_S")
    if settings.get("FLAGS_cudnn_exhaustive_search"):
        return budget
    if not settings.get("FLAGS_use_autotune"):
        return 0.0
    if tuning_range := settings.get("AUTOTUNED_TUNING_RANGE"):
        return budget if iteration in range(*tuning_range) else 0.0
    if entry.steps_met >= _STEPS_TO_RECUR or (iteration == 0 and entry.calls >= _CALLS_TO_RECUR):
        return budget
    # Half is kept back, so that shapes which never repeat leave something for those that do.
    return budget / 2 if iteration < _FIRST_SIGHT_ITERATIONS else 0.0
