"""Whether the switch lets this process search a problem on its own initiative."""

from autotuned.base import settings
from autotuned.runtime.state import ProblemState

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


def asks_for_all(iteration: int) -> bool:
    """Whether the user has asked for a search of every problem that is met in this iteration."""
    tuning_range = settings.get("FLAGS_use_autotune") and settings.get("AUTOTUNED_TUNING_RANGE")
    return bool(settings.get("FLAGS_cudnn_exhaustive_search") or (tuning_range and iteration in range(*tuning_range)))


def leaves_it_to_us() -> bool:
    return bool(settings.get("FLAGS_use_autotune") and not settings.get("AUTOTUNED_TUNING_RANGE"))


def share_of_budget(state: ProblemState, iteration: int) -> float:
    """How much of the budget may have been spent when a direct operator's or a function's problem is searched."""
    if state.steps_met >= _STEPS_TO_RECUR or (iteration == 0 and state.calls + 1 >= _CALLS_TO_RECUR):
        return 1.0
    # Half is kept back, so that shapes which never repeat leave something for those that do.
    return 0.5 if iteration < _FIRST_SIGHT_ITERATIONS else 0.0
