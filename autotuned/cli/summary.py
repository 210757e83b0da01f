"""A record as the commands report it. Its fields are those of their JSON."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from autotuned.cache.key import Key
from autotuned.cache.record import Record, Stored, Trial
from autotuned.cli.output import ratio
from autotuned.search.choice import rank
from autotuned.search.limits import workspace_limit

GAIN_COLUMNS = "vs PyTorch", "vs heuristic"


@dataclass
class Summary:
    id: str
    group: str
    problem: Mapping[str, Any]
    winner: str | None  # None when bans and the workspace limit leave no candidate
    time_us: float | None
    workspace: int | None
    heuristic: str | None
    heuristic_us: float | None
    framework_us: float | None  # PyTorch's own kernel, where it was timed
    model: str
    library: str
    deterministic: bool
    disturbed: bool  # the machine was too busy for the times to be trusted
    pin: str | None
    bans: list[str]

    @property
    def caption(self) -> str:
        return _captioner()(self.group, self.problem) + " deterministic" * self.deterministic

    @property
    def gains(self) -> tuple[str, str]:
        """For GAIN_COLUMNS: against PyTorch's kernel where it was timed, since that is what would otherwise run.

        A question mark follows a gain that was measured on a busy machine.
        """
        gain = ratio(self.framework_us or self.heuristic_us, self.time_us)
        gain += "?" if gain and self.disturbed else ""
        return (gain, "") if self.framework_us else ("", gain)


@functools.cache
def _captioner() -> Callable[[str, Mapping[str, Any]], str]:
    """The operators bring NumPy, which most commands can do without."""
    from autotuned.operators.registry import caption

    return caption


def record_of(stored: Stored) -> Record:
    assert stored.record is not None
    return stored.record


def choice_of(stored: Stored) -> Trial | None:
    """What a job with this command's settings, and with PyTorch if its kernel was timed, would run."""
    return next(iter(rank(stored, workspace_limit())), None)


def summarise(stored: Stored) -> Summary:
    return summarise_choice(record_of(stored).key, stored, choice_of(stored))


def summarise_choice(key: Key, stored: Stored, choice: Trial | None) -> Summary:
    record = stored.record or Record(key)
    heuristic_us, stock_us = None, []
    for trial in record.trials:
        if trial.stock and trial.rejected is None:
            stock_us.append(trial.time_us)
        if trial.name == record.heuristic and trial.rejected is None:
            heuristic_us = trial.time_us
    return Summary(
        id=key.id,
        group=key.group,
        problem=key.problem,
        winner=choice.name if choice else None,
        time_us=choice.time_us if choice else None,
        workspace=choice.workspace if choice else None,
        heuristic=record.heuristic,
        heuristic_us=heuristic_us,
        framework_us=min(stock_us) if stock_us else None,
        model=key.device,
        library=key.library,
        deterministic=key.deterministic,
        disturbed=not record.wins,
        pin=stored.pin,
        bans=sorted(stored.bans),
    )
