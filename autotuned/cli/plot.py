"""A job's steps as a picture."""

import math
from collections.abc import Callable
from pathlib import Path

from autotuned.base.errors import ArgumentError, Error
from autotuned.cache.statistics import JobStatistics
from autotuned.cache.usage import GroupUsage
from autotuned.cli.output import counted, duration, printable
from autotuned.cli.rates import by_step, hit_rate, overall, tuned_rate

_FORMATS = (".png", ".svg", ".pdf")
_TUNED, _HIT, _SEARCH = "#0072b2", "#888888", "#d55e00"


def draw(job: JobStatistics | None, rank: int | None, path: str) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise ArgumentError(f"the plot's file is {path!r}; end its name in one of {', '.join(_FORMATS)}")
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator, PercentFormatter
    except ImportError:
        raise Error("--plot needs matplotlib; install autotuned[plot]") from None
    if job is None or not (steps := by_step(usage := job.usage if rank is None else job.ranks[rank])):
        raise Error("there are no steps to plot; a job reports one at each at.step() or optimizer step")

    figure = Figure(figsize=(8, 5), layout="constrained")
    rates, searching = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    dots = {"marker": "o", "markersize": 4 if len(steps) <= 60 else 0}
    if rank is None and len(job.ranks) > 1:
        for index, part in enumerate(job.ranks.values()):
            label = None if index else "tuned, each rank"
            rates.plot(*_line(by_step(part), tuned_rate), color=_TUNED, alpha=0.3, linewidth=0.8, label=label)
    rates.plot(*_line(steps, tuned_rate), color=_TUNED, linewidth=2, label="tuned", zorder=3, **dots)
    rates.plot(*_line(steps, hit_rate), color=_HIT, linestyle="--", label="hit", **dots)
    rates.set(ylabel="share of calls", ylim=(-0.04, 1.04))
    rates.yaxis.set_major_formatter(PercentFormatter(1))
    rates.legend(frameon=False)

    searched = {step: counts.search_seconds for step, counts in steps.items() if counts.search_seconds}
    # The edge keeps a bar visible among thousands of steps.
    searching.bar(list(searched), list(searched.values()), color=_SEARCH, edgecolor=_SEARCH, width=0.6)
    searching.set(xlabel="step", ylabel="searching (s)", ylim=(0, None if searched else 1))
    searching.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in (rates, searching):
        axes.spines[["top", "right"]].set_visible(False)

    total, who = overall(usage), counted(len(job.ranks), "rank") if rank is None else f"rank {rank}"
    balance = f"{duration(1e6 * total.search_seconds)} spent"
    title = f"{printable(job.name):.70}, {who}\n{counted(total.searches, 'search', 'searches')}, {balance}"
    rates.set_title(title, loc="left", parse_math=False)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise ArgumentError(f"can't write the plot {path}: {error.strerror}") from None


def _line(steps: dict[int, GroupUsage], rate: Callable[[GroupUsage], float]) -> tuple[list[int], list[float]]:
    """With a break where steps had no calls, or are no longer kept."""
    numbers = sorted({*steps, *(step + 1 for step in list(steps)[:-1])})
    return numbers, [rate(steps[step]) if step in steps and steps[step].calls else math.nan for step in numbers]
