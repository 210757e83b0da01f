"""`autotuned doctor --self-test`: small problems of every operator, checked against float64. Nothing is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotuned.backends.device import Device
from autotuned.backends.plan import Plan, Task
from autotuned.backends.registry import present_devices
from autotuned.cache.record import Record, Stored
from autotuned.cli.checkup import Finding
from autotuned.cli.output import counted
from autotuned.errors import BackendError, DeviceLost, Error
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.conv_problem import ConvProblem
from autotuned.ops.convolution import DIRECTIONS
from autotuned.ops.matmul_problem import MatmulProblem
from autotuned.ops.problem import Problem
from autotuned.rewrites.offered import offered_families
from autotuned.search.choice import rank
from autotuned.search.guess import guess
from autotuned.search.search import search
from autotuned.search.testbed import fault_of


def findings(devices: Sequence[Device]) -> Iterator[Finding]:
    """With no `devices`, all that are present."""
    try:
        devices = devices or present_devices()
    except Error as error:
        yield Finding("Self-test", "devices", "failed", str(error))
    for device in devices:
        section = f"Self-test on {device.name}"
        for problem in _problems():
            try:
                record = search(problem, Task(problem.computation, device))
                if not record.trials and _is_optional(problem):
                    yield Finding(section, str(problem), "absent", "this backend does not have it")
                else:
                    yield Finding(section, str(problem), "ok", _verify(problem, device, record))
            except Error as error:
                yield Finding(section, str(problem), "failed", str(error))
                if isinstance(error, DeviceLost):
                    break


def _problems() -> Iterator[Problem]:
    conv = ConvProblem(input=(2, 8, 9, 9), weight=(16, 8, 3, 3), padding=1)
    norm, matmul = BatchNormProblem(input=(4, 8, 6, 7)), MatmulProblem(a=(24, 32), b=(32, 16))
    for dtype, layout in (("float32", "NCHW"), ("float16", "NHWC"), ("bfloat16", "NCHW"), ("float64", "NHWC")):
        yield from (replace(conv, direction=direction, dtype=dtype, layout=layout) for direction in DIRECTIONS)
        for direction in ("forward", "backward"):
            yield replace(norm, direction=direction, training=True, dtype=dtype, layout=layout)
        yield replace(matmul, dtype=dtype)
    yield replace(conv, bias=True, activation="relu", side_input=True)
    yield replace(conv, weight=(8, 1, 3, 3), groups=8, stride=2)
    yield replace(conv, weight=(8, 4, 3, 3), transposed=True, stride=2, output_padding=1)
    yield ConvProblem(input=(2, 8, 20), weight=(8, 8, 3), dilation=2)
    yield ConvProblem(input=(1, 4, 5, 6, 7), weight=(8, 4, 3, 3, 3))
    yield norm
    yield replace(matmul, a=(3, 24, 32), transpose_b=True, bias=True)


def _is_optional(problem: Problem) -> bool:
    return isinstance(problem, MatmulProblem) or problem.stored_fields()["dtype"] == "float64"


def _verify(problem: Problem, device: Device, record: Record) -> str:
    """Run what a later process would load from the record, and what a job runs before there is one."""
    passed, rejected = rank(Stored(record)), [trial for trial in record.trials if trial.rejected]
    if not passed:
        reasons = "; ".join(f"{trial.name}: {trial.rejected}" for trial in rejected[:3])
        raise BackendError(f"no candidate passed ({reasons})" if rejected else "it has no candidates")
    task, families, winner = Task(problem.computation, device), offered_families(device), passed[0]
    family = next(family for family in families if family.name == winner.family)
    reloaded = family.build(task, winner.name.partition("/")[2], record.artifacts)
    _check(problem, device, f"the winner {winner.name}, loaded from its record,", reloaded)
    name, interim = guess(problem, task, families, ())
    _check(problem, device, f"the heuristic's choice {name}", interim)
    example = f"; {len(rejected)} rejected, such as {rejected[0].name} ({rejected[0].rejected})" if rejected else ""
    return f"{counted(len(passed), 'candidate')} passed{example}"


def _check(problem: Problem, device: Device, title: str, plan: Plan) -> None:
    if fault := fault_of(problem, device, plan):
        raise BackendError(f"{title} is wrong: {fault}")
