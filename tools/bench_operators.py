"""Every operator's benchmark problems: the winner of a search beside PyTorch's kernel, and on a GPU the floor.

    python -m tools.bench_operators [GROUP]... [--device cpu]

Both are timed again after the search, in turns, on the same memory and with the cache as they leave it.
"""

import contextlib
import statistics
from collections.abc import Sequence

import click

from autotuned.cache.record import Stored
from autotuned.core.device import Device
from autotuned.core.families import build_named
from autotuned.core.operator import Operator
from autotuned.core.plan import Task
from autotuned.core.problem import Problem
from autotuned.devices.registry import get_device
from autotuned.dropin.stock import stock_family
from autotuned.operators.registry import OPERATORS
from autotuned.search.choice import rank
from autotuned.search.search import search
from autotuned.search.testbed import Testbed
from tools import timing

_ROUNDS, _CALLS = 9, 3


def _measure(operator: Operator, problem: Problem, device: Device) -> tuple[str, list[float]]:
    """The winner, and the microseconds that it and then PyTorch's kernel take, if PyTorch has one."""
    task = Task(problem.computation, device)
    record = search(operator, problem, task)
    winner = rank(Stored(record))[0].name
    plans = [build_named(operator.families_for(problem, device), task, winner, record.artifacts)]
    if stock := stock_family(operator, problem, device, owns_settings=True):
        plans.append(stock.build(task, problem.group, {}))
    with Testbed(problem, device, None) as testbed, stock.conditions() if stock else contextlib.nullcontext():
        testbed.reserve_workspace(plans[0].workspace)
        testbed.load(problem.checks()[-1])
        runs = [testbed.runner(plan) for plan in plans]
        rounds = [device.time(runs, _CALLS) for _ in range(1 + _ROUNDS)][1:]
    return winner, [statistics.median(device_us for device_us, _ in times) for times in zip(*rounds, strict=True)]


def _floor_us(problem: Problem) -> float:
    """The longer of moving every tensor once at a plain copy's rate, and the arithmetic at a large matmul's."""
    arithmetic = problem.flops and problem.flops / timing.flops_per_us(problem.stored_fields()["dtype"])
    return max(problem.nbytes / timing.copy_bytes_per_us(), arithmetic)


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(OPERATORS)), metavar="[GROUP]...")
@click.option("--device", "device_name", default="cuda:0")
def main(groups: Sequence[str], device_name: str) -> None:
    device = get_device(device_name)
    click.echo(f"{'ours us':>9}{'PyTorch':>9}{'floor':>8}{'gain':>6}  problem; winner")
    for operator in (OPERATORS[group] for group in groups or OPERATORS):
        gains = []
        for problem in operator.benchmarks if device.platform in operator.platforms else ():
            winner, (ours_us, *stock_us) = _measure(operator, problem, device)
            gains += [us / ours_us for us in stock_us]
            stock, gain = (f"{stock_us[0]:.1f}", f"{gains[-1]:.2f}") if stock_us else ("-", "-")
            floor = "-" if device.name == "cpu" else f"{_floor_us(problem):.1f}"
            click.echo(f"{ours_us:9.1f}{stock:>9}{floor:>8}{gain:>6}  {problem}; {winner[:50]}")
        if gains:
            click.echo(
                f"{operator.group}: geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x"
            )
    click.echo(device.model)


if __name__ == "__main__":
    main()
