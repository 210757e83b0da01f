"""What the command and its script's processes tell each other, through a variable and a folder. No PyTorch here."""

import dataclasses
import json
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from autotuned.cache.key import Key

VARIABLE = "_AUTOTUNED_BENCH"
STOP_FILE = "stop"  # the command makes it once every process has finished

Mode = Literal["stock", "tuned"]
MODES: tuple[Mode, Mode] = "stock", "tuned"


@dataclass(frozen=True)
class Orders:
    folder: str  # only this user can write there
    measures: bool  # if not, the script is only to list its problems
    deadline: float  # in seconds since the epoch

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}


class Round(NamedTuple):
    """A turn in either mode."""

    steps: int
    ms: dict[Mode, float]  # of a step


@dataclass
class Cost:
    """What a problem takes of a step, by the recorded time of the kernel that runs for it."""

    id: str
    problem: str
    calls_per_step: float
    time_us: float  # of one call, as is the floor
    floor_us: float


@dataclass
class Findings:
    """One process's."""

    pid: int = 0
    rank: int = 0
    is_finished: bool = False
    fault: str | None = None  # of our own code, which then let the script be
    step: str | None = None  # what counts as one, in words
    steps: int = 0
    problems: list[tuple[Key, int]] = field(default_factory=list)  # with their calls
    tuned_problems: int = 0
    searches: int = 0
    search_seconds: float = 0.0
    tuning_steps: int = 0
    is_cut_short: bool = False  # the problems were still coming, or being searched, when their time was up
    is_repeatable: bool = False  # the script asked for repeatable results, so that no winner runs
    rounds: list[Round] = field(default_factory=list)  # the latest, which are the longest
    calls: int = 0  # these three are counted in the tuned turns
    tuned_calls: int = 0
    new_calls: int = 0
    peak_bytes: dict[Mode, int] = field(default_factory=dict)
    busy_ms: dict[Mode, float] = field(default_factory=dict)  # of the GPU, in a step; 0 if it is not known
    costs: list[Cost] = field(default_factory=list)

    def write(self, folder: str) -> None:
        self.pid = os.getpid()
        draft = Path(folder, f"{self.pid}.draft")
        draft.write_bytes(pickle.dumps(self))
        draft.replace(draft.with_suffix(".findings"))


def read_findings(folder: str) -> list[Findings]:
    found: list[Findings] = [pickle.loads(file.read_bytes()) for file in Path(folder).glob("*.findings")]
    return sorted(found, key=lambda findings: (findings.rank, -findings.steps))
