"""What a process tells the daemon about its calls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GroupUsage:
    """One group's counts in one step."""

    hits: int = 0
    misses: int = 0
    tuned: int = 0  # calls that ran a measured winner
    searches: int = 0
    search_seconds: float = 0.0
    saved_seconds: float = 0.0  # against the framework's kernel where it was timed, else against the heuristic


@dataclass(frozen=True)
class StepUsage:
    step: int | None  # None for calls that no step followed
    groups: dict[str, GroupUsage]
