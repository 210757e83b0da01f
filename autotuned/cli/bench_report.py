"""What `autotuned bench` makes of its script's findings."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

from autotuned.base.errors import Error
from autotuned.bench.exchange import MODES, Findings
from autotuned.cli.output import counted, duration, note, print_json, say, size
from autotuned.cli.script import Run
from autotuned.cli.table import print_table

_LEAST_ROUNDS = 3  # fewer show no spread
_OPERATORS_SHOWN = 5
_MUCH_IDLE, _MANY_NEW_CALLS = 0.25, 0.1


def report(run: Run, as_json: bool) -> None:
    # Ranks that train together have the same step times, so the first one's stand for all.
    first = next((findings for findings in run.ranks if len(findings.rounds) >= _LEAST_ROUNDS), None)
    if not first:
        raise Error(_why_unmeasured(run))
    if not run.is_finished:
        note(f"Note: {run.ending}, so fewer steps were timed than planned.")
    figures = _figures(first, [findings for findings in run.ranks if findings.rounds])
    figures["advice"] = list(_advice(first, figures))
    (print_json if as_json else _print)(figures)


def _why_unmeasured(run: Run) -> str:
    longest = max(run.ranks, key=lambda findings: findings.steps)
    if not longest.step:
        return f"{run.ending}; a step is one of a torch.optim optimizer, or a repeated call of an nn.Module"
    if run.status is None:
        ending = "the steps are too slow for the time limit" if run.is_finished else run.ending
        return f"{ending}, so nothing was measured; raise --time-limit. What was tuned is stored"
    return f"{run.ending}, too early to be measured; let it run for longer. What was tuned is stored"


def _figures(first: Findings, ranks: list[Findings]) -> dict[str, Any]:
    ms = {mode: statistics.median(turn.ms[mode] for turn in first.rounds) for mode in MODES}
    gains = sorted(turn.ms["stock"] / turn.ms["tuned"] for turn in first.rounds)
    outliers = len(gains) // 7
    low, high = gains[outliers], gains[-1 - outliers]
    search_seconds, saved_ms = max(findings.search_seconds for findings in ranks), ms["stock"] - ms["tuned"]
    repaid_at_step = None
    if search_seconds and low > 1 and saved_ms > 0:
        repaid_at_step = first.tuning_steps + math.ceil(1e3 * search_seconds / saved_ms)
    operators = [
        vars(cost) | {"above_floor_ms": cost.calls_per_step * (cost.time_us - cost.floor_us) / 1e3}
        for cost in first.costs
        if cost.time_us > cost.floor_us
    ]
    figures = {
        "step": first.step,
        "ranks": len(ranks),
        "turns": len(gains),
        "timed_steps": sum(turn.steps for turn in first.rounds),
        "stock_ms": ms["stock"],
        "tuned_ms": ms["tuned"],
        "gain": statistics.median(gains),
        "gain_low": low,
        "gain_high": high,
        "problems": len(first.problems),
        "tuned_problems": first.tuned_problems,
        "tuned_rate": first.tuned_calls / max(first.calls, 1),
        "searches": sum(findings.searches for findings in ranks),
        "search_seconds": search_seconds,
        "repaid_at_step": repaid_at_step,
        "operators": sorted(operators, key=lambda operator: -operator["above_floor_ms"])[:_OPERATORS_SHOWN],
    }
    for mode in MODES:
        busy_ms = first.busy_ms.get(mode)
        figures[f"{mode}_peak_bytes"] = max(findings.peak_bytes.get(mode, 0) for findings in ranks) or None
        figures[f"{mode}_idle_ms"] = max(ms[mode] - busy_ms, 0) if busy_ms else None
    return figures


def _advice(first: Findings, figures: dict[str, Any]) -> Iterator[str]:
    if first.is_cut_short:
        yield "Tuning was cut short by the time limit. The same command goes on from there."
    if first.is_repeatable:
        yield (
            "The script asks for repeatable results, so no measured winner runs. To have both, run "
            "`autotuned tune -- COMMAND`, and from then on set AUTOTUNED_FROZEN=1."
        )
    if not first.calls:
        yield "No call of the timed steps reached autotuned, as when they replay a CUDA graph: both modes ran the same."
    elif (new := first.new_calls / first.calls) > _MANY_NEW_CALLS:
        yield (
            f"{new:.0%} of the calls had a shape that was not seen before, and a shape that does not recur is left to "
            "PyTorch. Padding inputs to a few sizes lets them be tuned."
        )
    if (idle := (figures["tuned_idle_ms"] or 0) / figures["tuned_ms"]) > _MUCH_IDLE:
        yield (
            f"The GPU is idle for {idle:.0%} of a step, so the host sets the pace and faster kernels gain little. "
            "Look at data loading, a larger batch, or CUDA graphs."
        )


def _print(figures: dict[str, Any]) -> None:
    rows = [
        [
            name,
            duration(1e3 * figures[f"{mode}_ms"]),
            "" if (idle_ms := figures[f"{mode}_idle_ms"]) is None else duration(1e3 * idle_ms),
            size(figures[f"{mode}_peak_bytes"]),
        ]
        for mode, name in zip(MODES, ("PyTorch", "autotuned"), strict=True)
    ]
    header = "", "step", "GPU idle", "peak memory"
    print_table(header, rows, numeric=header[1:])
    say()
    low, high = figures["gain_low"], figures["gain_high"]
    verdict = "" if low > 1 else ", which is a loss" if high < 1 else ", which is within the noise"
    say(f"Gain: {figures['gain']:.2f}x ({low:.2f} to {high:.2f}){verdict}.", bold=True)
    turns = f"{figures['turns']} turns and {figures['timed_steps']:,} steps in each mode"
    say(f"Timed over {turns}, on {counted(figures['ranks'], 'rank')}. A step is {figures['step']}.")
    tuned = f"{figures['tuned_problems']:,} of {counted(figures['problems'], 'problem')}"
    say(f"Tuned: {tuned}, with {figures['tuned_rate']:.0%} of the calls that autotuned takes.")
    cost = f"{counted(figures['searches'], 'search', 'searches')} in {figures['search_seconds']:.1f} s"
    repaid = f", repaid at step {step:,}" if (step := figures["repaid_at_step"]) else ""
    say(f"Cost: {cost}{repaid}. Later jobs take the winners from the store.")
    if figures["operators"]:
        say()
        say("Most time left above the floor, by recorded kernel times:")
        _print_operators(figures["operators"])
    for advice in figures["advice"]:
        say()
        say(advice)


def _print_operators(operators: list[dict[str, Any]]) -> None:
    header = "id", "calls a step", "time", "floor", "above, a step", "problem"
    rows = [
        [
            *(each["id"], f"{each['calls_per_step']:.3g}", duration(each["time_us"]), duration(each["floor_us"])),
            *(duration(1e3 * each["above_floor_ms"]), each["problem"]),
        ]
        for each in operators
    ]
    print_table(header, rows, numeric=header[1:5], fold="problem")
