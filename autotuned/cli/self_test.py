"""`autotuned doctor --self-test`: small problems of every operator, checked against float64. Nothing is stored."""

from collections.abc import Iterator, Sequence

from autotuned.base.errors import BackendError, DeviceLost, Error
from autotuned.cache.record import Record, Stored
from autotuned.cli.checkup import Finding
from autotuned.cli.output import counted
from autotuned.core.device import Device
from autotuned.core.families import build_named
from autotuned.core.operator import Operator
from autotuned.core.plan import Plan, Task
from autotuned.core.problem import Problem
from autotuned.devices.registry import present_devices
from autotuned.operators.registry import OPERATORS
from autotuned.search.choice import rank
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import search
from autotuned.search.vetting import fault_of


def findings(devices: Sequence[Device]) -> Iterator[Finding]:
    """With no `devices`, all that are present."""
    try:
        devices = devices or present_devices()
    except Error as error:
        yield Finding("Self-test", "devices", "failed", str(error))
    for device in devices:
        section = f"Self-test on {device.name}"
        present = [operator for operator in OPERATORS.values() if device.platform in operator.platforms]
        for operator, problem in [(each, sample) for each in present for sample in each.samples]:
            try:
                record = search(operator, problem, Task(problem.computation, device))
                if not record.trials and problem.stored_fields()["dtype"] == "float64":
                    yield Finding(section, str(problem), "absent", "this device does not have it")
                else:
                    yield Finding(section, str(problem), "ok", _verify(operator, problem, device, record))
            except Error as error:
                yield Finding(section, str(problem), "failed", str(error))
                if isinstance(error, DeviceLost):
                    break


def _verify(operator: Operator, problem: Problem, device: Device, record: Record) -> str:
    """Run what a later process would load from the record, and what a job runs before there is one."""
    passed, rejected = rank(Stored(record)), [trial for trial in record.trials if trial.rejected]
    if not passed:
        reasons = "; ".join(f"{trial.name}: {trial.rejected}" for trial in rejected[:3])
        raise BackendError(f"no candidate passed ({reasons})" if rejected else "it has no candidates")
    task, families, winner = Task(problem.computation, device), operator.families_for(problem, device), passed[0]
    reloaded = build_named(families, task, winner.name, record.artifacts)
    _check(problem, device, f"the winner {winner.name}, loaded from its record,", reloaded)
    name, heuristic = heuristic_plan(problem, task, families, ())
    _check(problem, device, f"the heuristic's choice {name}", heuristic)
    example = f"; {len(rejected)} rejected, such as {rejected[0].name} ({rejected[0].rejected})" if rejected else ""
    return f"{counted(len(passed), 'candidate')} passed{example}"


def _check(problem: Problem, device: Device, title: str, plan: Plan) -> None:
    if fault := fault_of(problem, device, plan):
        raise BackendError(f"{title} is wrong: {fault}")
