"""Tuning before the job: many problems, shared with whoever else is tuning them."""

import functools
import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from autotuned.base import settings
from autotuned.cache.key import Key
from autotuned.cache.record import Stored, Trial
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.problem import Problem
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.process import process
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import ProblemSubject
from autotuned.search.stock import StockFamily

_PROBLEMS_AT_ONCE = 256


@dataclass(frozen=True)
class Tuned:
    problem: Problem
    key: Key
    stored: Stored
    choice: Trial | None
    searched: bool
    error: str | None


def _stock_finder() -> Callable[[Operator, Problem, Device], StockFamily | None]:
    if importlib.util.find_spec("torch") is None:
        return lambda operator, problem, device: None
    from autotuned.dropin.stock import stock_family

    return functools.partial(stock_family, owns_settings=True)


def tune_all(problems: Iterable[Problem], device: Device) -> Iterator[Tuned]:
    """Yield each problem as it is finished, by this process or by another."""
    stock_family, remaining = _stock_finder(), iter(problems)
    while batch := list(islice(remaining, min(_PROBLEMS_AT_ONCE, settings.get("FLAGS_search_cache_max_number")))):
        posed: dict[ProblemState, list[Problem]] = {}
        for problem in batch:
            operator = OPERATORS[problem.group]
            state = process().problems.state(
                ProblemSubject(operator, problem, device, stock_family(operator, problem, device))
            )
            posed.setdefault(state, []).append(problem)
        allowed = [state for state in posed if process().scheduler.prepare_to_find(state, None)]
        for state in allowed:
            if state.is_unconfirmed and not state.searched:
                state.search_again()
        for state in chain(
            [state for state in posed if state not in allowed], process().scheduler.complete(allowed, math.inf)
        ):
            choice = next(iter(state.ranked()), None)
            error = None if choice else state.failure or _why_untuned(state, state in allowed)
            for problem in posed[state]:
                yield Tuned(problem, state.subject.key, state.stored, choice, state.searched, error)


def _why_untuned(state: ProblemState, was_allowed: bool) -> str:
    if was_allowed:
        return f"every candidate of {state.subject} is banned or needs more than FLAGS_conv_workspace_size_limit"
    return f"{state.subject} has no record, and frozen mode or the policy DB_CLEAN forbids a search"
