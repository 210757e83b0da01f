"""What is done with a script's steps: tuning, and then turns with and without the drop-in.

It is written as generators, in which `yield` lets the script take one step.
"""

import contextlib
import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.bench import gpu, ranks
from autotuned.bench.exchange import MODES, Cost, Findings, Mode, Orders, Round
from autotuned.bench.floors import floor_us
from autotuned.bench.steps import OPTIMIZER_STEP
from autotuned.dropin import install
from autotuned.operators.registry import OPERATORS
from autotuned.runtime.flags import set_flags
from autotuned.runtime.process import process
from autotuned.runtime.reporter import REPORT_INTERVAL_S
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import ProblemSubject

_QUIET_STEPS = 8
_NEWS_S = REPORT_INTERVAL_S + 0.05  # a rank hears of the others' winners within this time
_TURN_S, _MOST_ROUNDS = 0.25, 7
# Of the time that is left: for listing problems, for tuning, and after that for the turns.
_LISTING_SHARE, _TUNING_SHARE, _TURNS_SHARE = 0.3, 0.6, 0.6
_STEPS_OF_NOTICE = 2  # ranks that train together are never further apart
_CATCH_UP_S = 10.0


def note_problems(findings: Findings) -> None:
    if not (started := process.if_made()):
        return
    started.catch_up(_CATCH_UP_S)
    states, total = started.problems.all(), started.ledger.total()
    findings.problems = [(state.subject.key, max(state.calls, 1)) for state in states]
    findings.tuned_problems = sum(bool(state.ranked()) for state in states)
    findings.is_repeatable = any(state.ignores_winners for state in states)
    findings.searches, findings.search_seconds = total.searches, total.search_seconds


class Course:
    def __init__(self, orders: Orders, findings: Findings) -> None:
        self._orders, self._findings = orders, findings
        self._step_seconds = deque[float](maxlen=_QUIET_STEPS)
        self._calls = Counter[ProblemState]()  # in the tuned turns
        self._tuned_steps = 0

    def run(self) -> Iterator[None]:
        findings = self._findings
        _await_hook()
        _switch("tuned")
        yield from self._until_quiet()
        findings.tuning_steps = findings.steps
        schedule = yield from ranks.agree(findings.step or "", self._propose, self._tuning_step)
        while findings.steps < schedule.first_step:
            yield from self._tuning_step()
        for number, steps in enumerate(schedule.turns):
            ms: dict[Mode, float] = {}
            for mode in reversed(MODES) if number % 2 else MODES:  # so that a drift favours neither
                ms[mode] = yield from self._turn(mode, steps)
            findings.rounds = [*findings.rounds, Round(steps, ms)][-_MOST_ROUNDS:]
            if number == 0:
                note_problems(findings)
            findings.write(self._orders.folder)
        # Last, since a process that has been profiled stays slower.
        for mode in MODES if schedule.turns and gpu.is_used() else ():
            _switch(mode)
            yield
            findings.busy_ms[mode] = yield from gpu.busy_ms()
        gpu.clock()
        note_problems(findings)
        _switch("stock")
        with contextlib.suppress(RuntimeError):  # there is no memory for measuring the floors
            findings.costs = list(self._costs())

    @property
    def _seconds_left(self) -> float:
        return self._orders.deadline - time.time()

    def _until_quiet(self) -> Iterator[None]:
        """Until steps bring no more searches, or where problems are only listed, no new calls."""
        measures, quiet, progress = self._orders.measures, 0, -1
        ends_at = time.monotonic() + (_TUNING_SHARE if measures else _LISTING_SHARE) * self._seconds_left
        quiet_since = time.monotonic()
        while quiet < _QUIET_STEPS or time.monotonic() < quiet_since + _NEWS_S * ranks.has_peers():
            yield from self._tuning_step()
            total = process().ledger.total()
            before, progress = progress, total.searches if measures else total.misses
            quiet += 1
            if progress != before or process().searcher.begun:
                quiet, quiet_since = 0, time.monotonic()
            if time.monotonic() > ends_at:
                self._findings.is_cut_short = True
                set_flags({"AUTOTUNED_BUDGET_S": 0})
                return

    def _tuning_step(self) -> Iterator[None]:
        # Without steps, an inference script's searches would be spread over a long time.
        if self._findings.step != OPTIMIZER_STEP and not process().program_steps:
            process().step(may_defer=True)
        began, searched_s = gpu.clock(), process().ledger.total().search_seconds
        yield
        self._step_seconds.append(gpu.clock() - began - (process().ledger.total().search_seconds - searched_s))

    def _propose(self) -> ranks.Schedule:
        """Turns begin short and grow, so that a script which ends soon is measured too."""
        step_s, turns = statistics.median(self._step_seconds), list[int]()
        if self._orders.measures:
            steps = max(2, round(_TURN_S / step_s))
            fitting = math.floor(_TURNS_SHARE * self._seconds_left / (2 * (1 + steps) * step_s))
            turns = [2**power for power in range(1, steps.bit_length() - 1)]
            turns += [steps] * min(max(fitting, 1), _MOST_ROUNDS)
        return ranks.Schedule(self._findings.steps + _STEPS_OF_NOTICE, turns)

    def _turn(self, mode: Mode, steps: int) -> Generator[None, None, float]:
        """Returns the milliseconds of a step."""
        findings = self._findings
        _switch(mode)
        yield  # untimed, since the allocator and the caches must get used to the mode
        count = self._counter()
        if gpu.is_used():
            gpu.take_peak_bytes()
        began = gpu.clock()
        yield from [None] * steps
        ms = 1e3 * (gpu.clock() - began) / steps
        if gpu.is_used():
            findings.peak_bytes[mode] = max(gpu.take_peak_bytes(), findings.peak_bytes.get(mode, 0))
        count()
        self._tuned_steps += steps * (mode == "tuned")
        return ms

    def _counter(self) -> Callable[[], None]:
        """Returns what adds up the calls that have reached us since now."""
        findings, before = self._findings, process().ledger.total()
        calls_before = Counter({state: state.calls for state in process().problems.all()})

        def count() -> None:
            after = process().ledger.total()
            findings.calls += after.calls - before.calls
            findings.tuned_calls += after.tuned - before.tuned
            findings.new_calls += after.misses - before.misses
            self._calls += Counter({state: state.calls for state in calls_before}) - calls_before

        return count

    def _costs(self) -> Iterator[Cost]:
        for state, calls in self._calls.items():
            if isinstance(subject := state.subject, ProblemSubject) and (ranked := state.ranked()):
                floor = floor_us(subject.problem, subject.device)
                yield Cost(subject.key.id, str(subject), calls / self._tuned_steps, ranked[0].time_us, floor)


def _switch(mode: Mode) -> None:
    install.dictate(OPERATORS.values() if mode == "tuned" else ())
    if mode == "tuned":
        process().ledger.restart_step_clock()  # it has not seen PyTorch's steps, and would take them all for one


def _await_hook() -> None:
    """A job has the native hook but for its first minute ever, so that is what is measured."""
    if settings.get("AUTOTUNED_HOOK"):
        with contextlib.suppress(Error, OSError):  # a job goes without it then too
            install.hook_build(OPERATORS.values()).start(wait=True)
