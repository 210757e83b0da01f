"""The checks of a single plan, beyond or outside a search."""

import contextlib
import math
import threading
from collections.abc import Iterator

from autotuned.base.caching import PerProcess
from autotuned.core.device import Device
from autotuned.core.plan import Plan
from autotuned.core.problem import Problem
from autotuned.search.testbed import Lender, Testbed

WHOLE_CHIP = "needs the whole chip, so it would wait for a collective on another stream"

_threads = PerProcess(threading.local)


@contextlib.contextmanager
def measuring(device: Device) -> Iterator[None]:
    """Around all work on a testbed. It leaves alone a graph capture that another thread may begin meanwhile."""
    before, _threads().measuring = is_measuring(), True
    try:
        with device.outside_capture():
            yield
    finally:
        _threads().measuring = before


def is_measuring() -> bool:
    """True for a signal handler that has interrupted such work, and so must not start any."""
    return getattr(_threads(), "measuring", False)


def flaw(testbed: Testbed, device: Device, plan: Plan, heuristic: Plan | None, time_us: float | None) -> str | None:
    """Why a plan that is right on finite data still must not run. Without `time_us`, it may take the whole chip."""
    if heuristic is not None and heuristic is not plan:
        for name, value in (("NaN", math.nan), ("infinity", math.inf)):
            allowed, spoiled = testbed.spoiled_by(value, heuristic), testbed.spoiled_by(value, plan)
            if spoiled > allowed:
                return f"spreads one {name} to {spoiled} results, where the heuristic's choice spoils {allowed}"
            if allowed and not spoiled:
                return f"turns {name} into a number"
    return WHOLE_CHIP if time_us is not None and device.needs_whole_chip(testbed.runner(plan), time_us) else None


def fault_of(
    problem: Problem,
    device: Device,
    plan: Plan,
    heuristic: Plan | None = None,
    time_us: float | None = None,
    lender: Lender | None = None,
) -> str | None:
    """What is wrong with `plan`, by the checks that a search makes. Raises OutOfMemory."""
    with measuring(device), Testbed(problem, device, lender) as testbed:
        testbed.reserve_workspace(max(plan.workspace, heuristic.workspace if heuristic else 0))
        for check in problem.checks():
            testbed.load(check)
            testbed.reset(plan)
            testbed.runner(plan)()
            if fault := testbed.fault(plan):
                return fault
        return flaw(testbed, device, plan, heuristic, time_us)
