"""Which candidate to run: a pure function of the record, the limits, pins and bans, so that all ranks agree."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter

from autotuned.cache.record import UNLIMITED, Record, Stored, Trial

_VERSION = re.compile(r"(?:(?<=^torch)\.|\.v)\d[^/]*")  # as in onednn.v1 and torch.2.13.0
_TIME_THEN_NAME = attrgetter("time_us", "name")
_LEAST_NOISE = 0.01
_MOST_NOISE = 0.02
# What it takes to replace the stock kernel: a share of its time on the device, or of its time on the host.
_CLEAR_DEVICE_GAIN, _CLEAR_HOST_GAIN = 0.03, 0.2
_CLOCK_US = 0.3  # device times that are closer than this can't be told apart
_COLD_CACHES = 2.0  # amid PyTorch's work, a launch takes the host about this many times as long as in a search's loop
_DEFERRAL_US = 6.0  # in a job, a fused chain's calls take the host about this much longer than the same calls alone


def noise_us(trial: Trial) -> float:
    """How much slower than `trial` another candidate may measure and still count as its equal."""
    return min(max(trial.spread_us, _LEAST_NOISE * trial.time_us), _MOST_NOISE * trial.time_us)


def is_banned(name: str, bans: Collection[str]) -> bool:
    """A ban names a candidate or a whole family, with or without its version, and holds where a rewrite wraps it."""
    spellings = (f"/{name}/", f"/{_VERSION.sub('', name)}/") if bans else ()
    return any(f"/{ban}/" in spelling for spelling in spellings for ban in bans)


def slows_pytorch(trial: Trial) -> bool:
    """The threads of NumPy's BLAS spin on after a call and take the cores from PyTorch's. No timing shows that."""
    return is_banned(trial.name, ["numpy"])


def is_deferred(record: Record) -> bool:
    """Whether our candidates run only by holding back PyTorch's calls, which costs what no search can time."""
    return record.key.group == "aten::chain" and not record.key.problem.get("compiled")


def rank(stored: Stored, workspace_limit: int = UNLIMITED, families: Collection[str] | None = None) -> list[Trial]:
    """The usable candidates: the choice first, then the others from the fastest.

    `families` are those that the caller can run; None stands for all of them.
    """
    if stored.record is None:
        return []
    bans, pin = stored.bans, stored.pin
    usable = [
        trial
        for trial in stored.record.trials
        if trial.rejected is None
        and (families is None or trial.family in families)
        and (trial.stock or (trial.workspace <= workspace_limit and not (bans and is_banned(trial.name, bans))))
    ]
    if not usable:
        return []
    usable.sort(key=_TIME_THEN_NAME)
    choice = (pin and _named(usable, pin)) or _choice(stored.record, usable)
    return usable if choice is usable[0] else [choice] + [trial for trial in usable if trial is not choice]


def fallbacks(ranked: Iterable[Trial]) -> list[Trial]:
    """The choice, then each candidate that is the fastest once the workspace of those before it can't be had."""
    chain: list[Trial] = []
    for trial in ranked:
        if not chain or chain[-1].stock or (not trial.stock and trial.workspace < chain[-1].workspace):
            chain.append(trial)
    return chain


def _named(trials: list[Trial], name: str | None) -> Trial | None:
    for trial in trials:
        if trial.name == name:
            return trial
    return None


def _choice(record: Record, fastest_first: list[Trial]) -> Trial:
    if not is_deferred(record):
        return _best(record, fastest_first)
    # The job still makes the calls that are held back, so even the leanest candidate saves its host nothing.
    least_us = min((trial.host_us for trial in record.trials if trial.host_us), default=0.0)
    charged = [
        dataclasses.replace(trial, host_us=least_us if trial.stock else trial.host_us + _DEFERRAL_US)
        for trial in fastest_first
    ]
    return fastest_first[charged.index(_best(record, charged))]


def _best(record: Record, fastest_first: list[Trial]) -> Trial:
    eligible = _keeping_up(record, fastest_first)
    if stock := [trial for trial in fastest_first if trial.stock]:
        eligible = (trial for trial in eligible if _clearly_beats(trial, stock[0]))
    if not (fastest := next(eligible, None)):
        return (stock or fastest_first)[0]
    cost_us = functools.partial(_cost_us, _COLD_CACHES if stock else 1.0)
    # No cost is below its time, so the slower ones need no look. Commands rank many thousands of records.
    ours, reach_us = [fastest], (1 + 2 * _MOST_NOISE) * cost_us(fastest)
    ours += itertools.takewhile(lambda trial: trial.time_us <= reach_us, eligible)
    ours.sort(key=cost_us)
    choice, most_us = ours[0], cost_us(ours[0]) + noise_us(ours[0])
    for trial in ours[1:]:
        if cost_us(trial) > most_us:
            break
        if trial.workspace < choice.workspace:
            choice = trial
    return choice


def _keeping_up(record: Record, fastest_first: list[Trial]) -> Iterator[Trial]:
    """Our candidates, less those that could win only by saving the host time while the device loses some.

    A candidate of the heuristic's family must be as fast on the device as the heuristic. Any other must be as fast as
    that family's best.
    """
    ours = [trial for trial in fastest_first if not trial.stock]
    if not (heuristic := _named(ours, record.heuristic)):
        return iter(ours)
    family = heuristic.family
    leader = next(trial for trial in ours if trial.family == family)
    own_us, other_us = heuristic.time_us + noise_us(heuristic), leader.time_us + noise_us(leader)
    return (trial for trial in ours if trial.time_us <= (own_us if trial.family == family else other_us))


def _clearly_beats(trial: Trial, stock: Trial) -> bool:
    """A job is limited by the device or by the host, so a gain on one side must not be lost on the other."""
    if slows_pytorch(trial):
        return False
    device_gain, host_gain = stock.time_us - trial.time_us, stock.host_us - trial.host_us
    if device_gain > max(_CLEAR_DEVICE_GAIN * stock.time_us, 2 * (trial.spread_us + stock.spread_us)):
        return device_gain + host_gain > 0
    return host_gain > _CLEAR_HOST_GAIN * stock.host_us and -device_gain <= max(_LEAST_NOISE * stock.time_us, _CLOCK_US)


def _cost_us(host_factor: float, trial: Trial) -> float:
    """A call that takes the host longer than the device stalls some jobs and not others, so half the excess counts."""
    host_us = host_factor * trial.host_us
    return trial.time_us if host_us <= trial.time_us else (trial.time_us + host_us) / 2
