"""Tuning before the job: many problems, shared with whoever else is tuning them."""

import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from autotuned.base import settings
from autotuned.cache.key import Key
from autotuned.cache.record import Stored, Trial
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.plan import Family
from autotuned.core.problem import Problem
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.state import Entry
from autotuned.runtime.subject import ProblemSubject
from autotuned.runtime.tuner import tuner

_PROBLEMS_AT_ONCE = 256


@dataclass(frozen=True)
class Tuned:
    problem: Problem
    key: Key
    stored: Stored
    choice: Trial | None
    searched: bool
    error: str | None


def _stock_finder() -> Callable[[Operator, Problem, Device], Family[Any] | None]:
    if importlib.util.find_spec("torch") is None:
        return lambda operator, problem, device: None
    from autotuned.dropin.stock import stock_family

    return stock_family


def tune_all(problems: Iterable[Problem], device: Device) -> Iterator[Tuned]:
    """Yield each problem as it is finished, by this process or by another."""
    stock_family, remaining = _stock_finder(), iter(problems)
    while batch := list(islice(remaining, min(_PROBLEMS_AT_ONCE, settings.get("FLAGS_search_cache_max_number")))):
        posed: dict[Entry, list[Problem]] = {}
        for problem in batch:
            operator = OPERATORS[problem.group]
            entry = tuner().entry(ProblemSubject(operator, problem, device, stock_family(operator, problem, device)))
            posed.setdefault(entry, []).append(problem)
        allowed = [entry for entry in posed if tuner().prepare_to_find(entry, None)]
        for entry in chain([entry for entry in posed if entry not in allowed], tuner().complete(allowed, math.inf)):
            choice = next(iter(entry.ranked()), None)
            error = None if choice else entry.failure or _why_untuned(entry, entry in allowed)
            for problem in posed[entry]:
                yield Tuned(problem, entry.subject.key, entry.stored, choice, entry.searched, error)


def _why_untuned(entry: Entry, was_allowed: bool) -> str:
    if was_allowed:
        return f"every candidate of {entry.subject} is banned or needs more than FLAGS_conv_workspace_size_limit"
    return f"{entry.subject} has no record, and frozen mode or the policy DB_CLEAN forbids a search"
