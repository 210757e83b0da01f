"""Whether the search of a problem that the drop-in has met is on course to repay itself."""

from typing import NamedTuple

from autotuned.core.device import Device
from autotuned.core.problem import Problem

_USUAL_GAIN = 0.3  # of the stock kernel's time
HORIZON_S = 900.0  # how long a job whose problems are steady is taken to go on
# The most of a job's time that goes into problems that merely recur. Their searches then delay under one request in
# a hundred, or delay it little.
SHARE_FOR_UNSTEADY = 0.01
# A search's fixed cost in seconds, and about how many calls it makes, on the CPU and on a GPU.
_CPU_SEARCH, _GPU_SEARCH = (0.03, 40), (0.1, 100)
# What stock kernels reach on a large GPU. The host can't see a call's time there without waiting for it.
_GPU_BYTES_A_SECOND, _GPU_FLOPS_A_SECOND = 1.5e12, 3e14


class Recurrence(NamedTuple):
    calls: int
    host_s: float  # that the stock kernel takes for one
    rate: float  # calls a second if it is steady, else 0


class Prospect(NamedTuple):
    repays: bool
    steady: bool
    worth: float  # the share of the job's time that the stock kernel takes, by which the costliest goes first


def prospect(problem: Problem, device: Device, recurrence: Recurrence, job_s: float) -> Prospect:
    """A steady problem is credited with the calls to come. Any other must have lost a search's cost already."""
    call_s, (fixed_s, calls) = recurrence.host_s, _CPU_SEARCH
    if device.name != "cpu":
        call_s = max(call_s, problem.nbytes / _GPU_BYTES_A_SECOND, problem.flops / _GPU_FLOPS_A_SECOND)
        fixed_s, calls = _GPU_SEARCH
    cost_s, gain_s = fixed_s + problem.compile_s + calls * call_s, _USUAL_GAIN * call_s
    if recurrence.rate * HORIZON_S * gain_s >= cost_s:
        return Prospect(True, True, recurrence.rate * call_s)
    return Prospect(recurrence.calls * gain_s >= cost_s, False, recurrence.calls * call_s / job_s)
