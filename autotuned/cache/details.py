"""What a process tells the daemon of itself besides its counts, for `stats`, `ls --job` and `tune --job`."""

import math
import re
from typing import Any, NamedTuple

# They travel among a report's groups, under a name that is not text, which an older daemon passes over.
DETAILS = b"details"
MOST_PROBLEMS, MOST_REASONS, LONGEST_TEXT = 2000, 50, 200
_ID = re.compile("[0-9a-f]{12}")


class Details(NamedTuple):
    script: str
    step_seconds: float  # the mean of the latest steps in which nothing was searched; 0 if there were none
    problems: dict[str, int]  # the calls of the most called, by id
    declined: tuple[tuple[str, str], ...]  # PyTorch's operators, each with a reason for which a call was left to it


def read_details(sent: Any) -> Details | None:
    """None unless they are whole and within the bounds."""
    match sent:
        case [str(script), float(step_seconds), dict(problems), tuple(declined)] if (
            _is_short(script)
            and math.isfinite(step_seconds)
            and len(problems) <= MOST_PROBLEMS
            and all(isinstance(id, str) and _ID.fullmatch(id) and type(calls) is int for id, calls in problems.items())
            and len(declined) <= MOST_REASONS
            and all(type(pair) is tuple and len(pair) == 2 and all(map(_is_short, pair)) for pair in declined)
        ):
            return Details(script, step_seconds, problems, declined)
    return None


def _is_short(text: object) -> bool:
    return isinstance(text, str) and len(text) <= LONGEST_TEXT
