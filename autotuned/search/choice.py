"""Which candidate to run: a pure function of the record, the limits, pins and bans, so that all ranks agree."""

from collections.abc import Collection, Iterable

from autotuned.cache.record import UNLIMITED, Record, Stored, Trial

_LEAST_NOISE = 0.01
_MOST_NOISE = 0.02


def noise_us(trial: Trial) -> float:
    """How much slower than `trial` another candidate may measure and still count as its equal."""
    return min(max(trial.spread_us, _LEAST_NOISE * trial.time_us), _MOST_NOISE * trial.time_us)


def is_banned(name: str, bans: Collection[str]) -> bool:
    """A ban names a candidate or a whole family, and also holds where a rewrite wraps it."""
    return bool(bans) and any(f"/{ban}/" in f"/{name}/" for ban in bans)


def rank(stored: Stored, workspace_limit: int = UNLIMITED, families: Collection[str] | None = None) -> list[Trial]:
    """The usable candidates: the choice first, then the others from the fastest.

    `families` are those that the caller can run; None stands for all of them.
    """
    if stored.record is None:
        return []
    usable = sorted(
        (
            trial
            for trial in stored.record.trials
            if trial.rejected is None
            and (families is None or trial.family in families)
            and (trial.stock or (trial.workspace <= workspace_limit and not is_banned(trial.name, stored.bans)))
        ),
        key=lambda trial: (trial.time_us, trial.name),
    )
    if not usable:
        return []
    choice = next((trial for trial in usable if trial.name == stored.pin), None) or _choice(stored.record, usable)
    return [choice, *(trial for trial in usable if trial is not choice)]


def fallbacks(ranked: Iterable[Trial]) -> list[Trial]:
    """The choice, then each candidate that is the fastest once the workspace of those before it can't be had."""
    chain: list[Trial] = []
    for trial in ranked:
        if not chain or chain[-1].stock or (not trial.stock and trial.workspace < chain[-1].workspace):
            chain.append(trial)
    return chain


def _choice(record: Record, usable: list[Trial]) -> Trial:
    best = _best(usable)
    heuristic = next((trial for trial in usable if trial.name == record.heuristic), None)
    if best.stock or not heuristic or not record.held_to_heuristic:
        return best
    leader = next(trial for trial in usable if trial.family == heuristic.family)

    def keeps_up(trial: Trial) -> bool:
        """Whatever it saves the host: with the heuristic, and with its family's fastest if it is of another."""
        rival = heuristic if trial.family == heuristic.family else leader
        return trial.time_us <= rival.time_us + noise_us(rival)

    return _best(list(filter(keeps_up, usable)))


def _cost_us(trial: Trial) -> float:
    """A call that takes the host longer than the device stalls some jobs and not others, so half the excess counts."""
    return trial.time_us + max(trial.host_us - trial.time_us, 0) / 2


def _best(fastest_first: list[Trial]) -> Trial:
    ours = sorted((trial for trial in fastest_first if not trial.stock), key=_cost_us)
    stock = next((trial for trial in fastest_first if trial.stock), None)
    if not ours:
        return fastest_first[0]
    equal_us = _cost_us(ours[0]) + noise_us(ours[0])
    best = min((trial for trial in ours if _cost_us(trial) <= equal_us), key=lambda trial: trial.workspace)
    # A tie goes to ours, which loads from the record where the framework would search or compile.
    if stock and stock.time_us + stock.host_us + noise_us(stock) < best.time_us + best.host_us:
        return stock
    return best
