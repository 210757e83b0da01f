"""The rewrites' copies on the GPU, each beside a plain copy that moves as many bytes, with L2 flushed.

python -m tools.bench_copies
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import click
import torch

import autotuned as at
from autotuned.core.families import build_first
from autotuned.core.plan import Plan, Task
from autotuned.core.rearrange import Rearrange
from autotuned.devices.registry import get_device
from autotuned.operators.conv.rewrites.folding import Folding
from tools import timing

# The input, the weight, the stride, the padding, the dtype, the layout, the form, and which copies of x to time.
_STEM = (64, 3, 224, 224), (64, 3, 7, 7), 2, 3
_CASES = {
    "transpose": ((64, 256, 56, 56), (8, 256, 1, 1), 1, 0, "bfloat16", "NCHW", "kxk.c1.nhwc", "both"),
    "transpose, float32": ((64, 256, 56, 56), (8, 256, 1, 1), 1, 0, "float32", "NCHW", "kxk.c1.nhwc", "both"),
    "transpose, 14x14": ((256, 1024, 14, 14), (8, 1024, 1, 1), 1, 0, "bfloat16", "NCHW", "kxk.c1.nhwc", "both"),
    "transpose, 33x33": ((16, 2048, 33, 33), (8, 2048, 1, 1), 1, 0, "bfloat16", "NCHW", "kxk.c1.nhwc", "both"),
    "35 channels to 40": ((256, 35, 64, 64), (8, 35, 1, 1), 1, 0, "bfloat16", "NHWC", "kxk.c8.nhwc", "both"),
    "subsample": ((128, 512, 28, 28), (8, 512, 1, 1), 2, 0, "bfloat16", "NHWC", "uxu.c8.nhwc", "both"),
    "patches of 16": ((256, 3, 224, 224), (8, 3, 16, 16), 16, 0, "bfloat16", "NCHW", "uxu.c8.nhwc", "both"),
    "patches of 14": ((256, 3, 224, 224), (8, 3, 14, 14), 14, 0, "bfloat16", "NCHW", "uxu.c8.nhwc", "both"),
    "stem, 2x2 blocks": (*_STEM, "bfloat16", "NHWC", "1x1.c16.nhwc", "both"),
    "stem, 2x8 blocks": (*_STEM, "bfloat16", "NHWC", "1x4.c16.nhwc", "both"),
    "stem, 2x8 blocks, NCHW": (*_STEM, "bfloat16", "NCHW", "1x4.c64.nhwc", "both"),
    "stem, im2col": (*_STEM, "bfloat16", "NHWC", "uxu.c8.nhwc", "pack"),
}


def _copies() -> dict[str, Rearrange]:
    copies = {}
    for name, (x, w, stride, padding, dtype, layout, form, which) in _CASES.items():
        problem = at.ConvProblem(input=x, weight=w, stride=stride, padding=padding, dtype=dtype, layout=layout)
        folded = Folding.parse(form).fold(problem.computation)
        assert folded
        copies[name] = folded.x.pack()
        if which == "both":
            copies[f"{name}, back"] = folded.x.unpack()
    return copies


def _plan(copy: Rearrange) -> Plan:
    device = get_device("cuda:0")
    return build_first(device.passes, Task(copy, device), {})


@click.command(help=__doc__)
def main() -> None:
    copies = _copies()
    _plan(next(iter(copies.values())))  # opens the device
    with ThreadPoolExecutor() as pool:
        plans = list(pool.map(_plan, copies.values()))
    click.echo(f"{'copy':32}{'MB':>7}{'us':>8}{'plain':>8}{'ratio':>7}")
    for (name, copy), plan in zip(copies.items(), plans, strict=True):
        source, out = (torch.zeros(size, dtype=getattr(torch, copy.dtype), device="cuda") for size in copy.sizes)
        moved = min(source.nbytes, out.nbytes) + out.nbytes
        halves = [torch.zeros(moved // 2, dtype=torch.uint8, device="cuda") for _ in range(2)]
        plain_copy = functools.partial(halves[0].copy_, halves[1])
        ours, plain = timing.device_us([timing.plan_run(plan, [source, out]), plain_copy])
        click.echo(f"{name:32}{moved / 1e6:7.0f}{ours:8.1f}{plain:8.1f}{ours / plain:7.2f}")
    click.echo(torch.cuda.get_device_name())


if __name__ == "__main__":
    main()
