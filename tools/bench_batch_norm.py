"""Training batch norm on a GPU with L2 flushed: PyTorch's kernel, cuDNN's best and ours, beside the memory floor.

python -m tools.bench_batch_norm [--models] [--no-cudnn] [--candidates]
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import click
import torch

from autotuned.backends.cuda.kernels.batch_norm.family import BatchNormFamily
from autotuned.backends.cudnn.family import CudnnFamily
from autotuned.backends.plan import Family, Plan, Task
from autotuned.backends.registry import get_device
from autotuned.errors import BackendError
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.captions import shape_text
from autotuned.ops.problem import Operand
from tools.timing import Run, copy_bytes_per_us, device_us, plan_run

# (channels, side, dtype)
LARGE_LAYERS = [
    (64, 112, "bfloat16"),
    (16, 112, "bfloat16"),
    (256, 56, "bfloat16"),
    (512, 28, "bfloat16"),
    (256, 56, "float32"),
]
# The channels at each side of the image in ResNet-50, MobileNetV2 and EfficientNet-B0.
MODEL_LAYERS = {
    112: (16, 32, 64, 96),
    56: (24, 64, 96, 128, 144, 256),
    28: (32, 40, 128, 144, 192, 240, 256, 512),
    14: (64, 80, 96, 112, 192, 240, 256, 384, 480, 512, 576, 672, 1024),
    7: (160, 192, 320, 512, 576, 672, 960, 1152, 1280, 2048),
}
# What a candidate's name has for each.
_FORMS = {"cooperative launches": "-x", "hints for L2": "-l"}


def _plans(family: Family, task: Task, pool: ThreadPoolExecutor) -> dict[str, Plan]:
    def build(detail: str) -> Plan | None:
        try:
            return family.build(task, detail, {})
        except BackendError:
            if isinstance(family, CudnnFamily):
                return None  # it lists configurations that it cannot build
            raise

    details = [c.detail for c in family.candidates(task) if not c.last_resort or isinstance(family, CudnnFamily)]
    return {detail: plan for detail, plan in zip(details, pool.map(build, details), strict=True) if plan}


def _tensor(operand: Operand) -> torch.Tensor:
    dtype = getattr(torch, operand.dtype)
    return torch.empty_strided(operand.shape, operand.strides, dtype=dtype, device="cuda").uniform_(0.5, 1.5)


def _pytorch(problem: BatchNormProblem, t: dict[str, torch.Tensor]) -> tuple[torch.Tensor, Run]:
    """The output of the kernel that PyTorch picks, and a call of it. Fills in the statistics of a backward pass."""
    x, weight = t["x"], t["weight"]
    bias, mean, variance = (torch.ones_like(weight) for _ in range(3))
    arguments = (x, weight, t.get("bias", bias), mean, variance, True, *problem.scalars, True)
    y, saved_mean, saved_inv_std, reserve, kernel = torch.ops.aten._batch_norm_impl_index(*arguments)
    if problem.direction == "forward":
        return y, lambda: torch.ops.aten._batch_norm_impl_index(*arguments)
    t["mean"].copy_(saved_mean)
    t["inv_std"].copy_(saved_inv_std)

    def backward() -> Sequence[torch.Tensor]:
        saved = (mean, variance, saved_mean, saved_inv_std, True, problem.eps, [True] * 3, reserve)
        return tuple(torch.ops.aten._batch_norm_impl_index_backward(kernel, x, t["dy"], weight, *saved))

    return backward()[0], backward


def _measure(problem: BatchNormProblem, families: Sequence[dict[str, Plan]]) -> tuple[float, list[dict[str, float]]]:
    """PyTorch's time, and for each family the times of the plans that agree with it."""
    tensors = {operand.name: _tensor(operand) for operand in problem.operands if operand}
    output = tensors["y" if problem.direction == "forward" else "dx"]
    expected, pytorch = _pytorch(problem, tensors)
    tolerance = 0.02 * expected.abs().max()
    runs: list[dict[str, Run]] = [{} for _ in families]
    for plans, agreeing in zip(families, runs, strict=True):
        for detail, plan in plans.items():
            run = plan_run(plan, list(tensors.values()), problem.scalars)
            output.fill_(torch.nan)
            run()
            if output.sub_(expected).abs_().max() <= tolerance:
                agreeing[detail] = run
            else:
                click.echo(f"WRONG: {detail} on {problem}")
    times = iter(device_us([pytorch, *(run for family in runs for run in family.values())], repeats=5))
    return next(times), [{detail: next(times) for detail in family} for family in runs]


@click.command(help=__doc__)
@click.option("--models", is_flag=True, help="The layers of ResNet-50, MobileNetV2 and EfficientNet-B0.")
@click.option("--batch", type=click.IntRange(2), help="[default: 128; 256 with --models]")
@click.option("--only", multiple=True, help="Keep the cases whose label has this text, such as NHWC or 14x14.")
@click.option("--cudnn/--no-cudnn", default=True, help="cuDNN takes seconds to compile for each case.")
@click.option("--candidates", is_flag=True, help="Print each candidate of ours, in order, with its time.")
def main(models: bool, batch: int | None, only: tuple[str, ...], cudnn: bool, candidates: bool) -> None:
    layers = [(c, side, "bfloat16") for side, cs in MODEL_LAYERS.items() for c in cs] if models else LARGE_LAYERS
    problems = {}
    for layout, direction, (channels, side, dtype) in itertools.product(
        ("NHWC", "NCHW"), ("forward", "backward"), layers
    ):
        shape = (batch or (256 if models else 128), channels, side, side)
        label = f"{shape_text(shape)} {dtype} {layout} {direction}"
        if all(text in label for text in only):
            problems[label] = BatchNormProblem(
                input=shape, dtype=dtype, layout=layout, direction=direction, training=True
            )
    if not problems:
        raise click.UsageError("no case has all of the text given to --only")

    device = get_device("cuda:0")
    ours, vendor = (next(f for f in device.families if isinstance(f, kind)) for kind in (BatchNormFamily, CudnnFamily))
    click.echo(f"{device.model}; a copy moves {copy_bytes_per_us() / 1e6:.2f} TB/s; times in us")
    with ThreadPoolExecutor() as listers, ThreadPoolExecutor() as builders:

        def build(problem: BatchNormProblem) -> list[dict[str, Plan]]:
            task = Task(problem, device)
            return [_plans(ours, task, builders), _plans(vendor, task, builders) if cudnn else {}]

        built = list(listers.map(build, problems.values()))

    click.echo(f"{'':39}{'floor':>7}{'PyTorch':>8}{'cuDNN':>7}{'ours':>7}{'/floor':>7}{'first':>6}")
    gaps, regrets = [], defaultdict[str, list[float]](list)
    for (label, problem), families in zip(problems.items(), built, strict=True):
        pytorch, (own, vendors) = _measure(problem, families)
        moved = sum(operand.nbytes for operand in problem.operands if operand)
        floor, best = moved / copy_bytes_per_us(), min(own, key=own.__getitem__)
        gaps.append(own[best] / floor)
        rival = f"{min(vendors.values()):7.1f}" if vendors else f"{'-':>7}"
        first = next(iter(own.values())) / floor
        click.echo(f"{label:39}{floor:7.1f}{pytorch:8.1f}{rival}{own[best]:7.1f}{gaps[-1]:7.2f}{first:6.2f}  {best}")
        if candidates:
            click.echo("    " + " ".join(f"{detail}={time:.1f}" for detail, time in own.items()))
            for form, mark in _FORMS.items():
                regrets[form].append(min(time for detail, time in own.items() if mark not in detail) / own[best])
    for form, ratios in regrets.items():
        click.echo(f"without {form}: {statistics.geometric_mean(ratios):.3f} times as long, at worst {max(ratios):.3f}")
    click.echo(f"ours over the floor: geometric mean {statistics.geometric_mean(gaps):.2f}, worst {max(gaps):.2f}")


if __name__ == "__main__":
    main()
