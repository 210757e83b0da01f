"""What every search has in common, whatever it times: what to try again, and the record that comes of it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from autotuned.cache.key import Key
from autotuned.cache.record import UNLIMITED, Coverage, Record, Stored, Trial
from autotuned.search.choice import noise_us, rank
from autotuned.search.timing import Lane

NEEDS_WORKSPACE = "needs more workspace than was allowed or free"
NOT_BUILT = "could not be built"
BANNED = "banned when this was searched"


@dataclass(frozen=True)
class Terms:
    """What a search starts from."""

    stored: Stored = dataclasses.field(default_factory=Stored)
    extend: bool = False  # keep the stored trials, and time only what is new against their winner
    announce: Callable[[str | None], None] = lambda name: None  # told each candidate before it can crash


class PendingSearch(ABC):
    """A search in two stages, so that a job can go on training during the first."""

    running: str | None = None  # the candidate on trial, to blame for a sticky error

    def is_built(self) -> bool:
        return True

    @abstractmethod
    def wait_until_built(self) -> None:
        """Compile the candidates, unless other threads have done so by now."""

    @abstractmethod
    def measure(self) -> Record:
        """Check and time, which needs the device to itself. Raises OutOfMemory if the operands don't fit."""


def timed_trial(name: str, lane: Lane, workspace: int = 0) -> Trial:
    return Trial(name, lane.time_us, lane.spread_us, min(lane.host_us), workspace)


def make_record(
    key: Key,
    terms: Terms,
    families: Collection[str],
    trials: Iterable[Trial],
    heuristic: str | None,
    seconds: float,
    disturbed: bool,
) -> Record:
    by_name = {trial.name: trial for trial in trials}
    previous, covered = terms.stored.record, frozenset(families)
    if previous and terms.extend:
        by_name = _extended(previous, by_name)
        covered |= previous.coverage.families
        heuristic = previous.heuristic or heuristic
        seconds += previous.search_seconds
    left_out = [trial.workspace for trial in by_name.values() if trial.rejected == NEEDS_WORKSPACE]
    coverage = Coverage(covered, min(left_out) - 1 if left_out else UNLIMITED)
    generation, every = terms.stored.generation + 1, tuple(by_name.values())
    record = Record(key, generation, coverage, every, heuristic, 0 if disturbed else 1, seconds)
    if previous and not disturbed and _winner_holds(previous, record):
        return dataclasses.replace(record, wins=previous.wins + (not terms.extend))
    return record


def _extended(previous: Record, new: Mapping[str, Trial]) -> dict[str, Trial]:
    """The old trials and the new, whose times are scaled by how a candidate timed both times has drifted."""
    old = {trial.name: trial for trial in previous.trials}
    twice = [name for name, trial in new.items() if not trial.rejected and name in old and not old[name].rejected]
    drift = old[twice[0]].time_us / new[twice[0]].time_us if twice and new[twice[0]].time_us else 1.0
    return old | {
        name: dataclasses.replace(trial, time_us=trial.time_us * drift, spread_us=trial.spread_us * drift)
        for name, trial in new.items()
    }


def _winner_holds(previous: Record, record: Record) -> bool:
    """Whether the last winner has won again, or lost by no more than the noise."""
    before, now = rank(Stored(previous))[:1], rank(Stored(record))
    return any(
        trial.name == winner.name and trial.time_us <= now[0].time_us + 2 * noise_us(now[0])
        for winner in before
        for trial in now
    )
