"""Tuned convolutions on the CPU beside PyTorch's, from an empty store.

python -m tools.bench_cpu resnet50 --batch 4 --layout NHWC
"""

import os
import statistics
import tempfile

import click

import autotuned as at
from autotuned.devices.registry import get_device
from autotuned.workloads.read import read_workloads
from autotuned.workloads.workload import Options
from tools.bench_conv import rival_calls

_ROUNDS = 9


@click.command(help=__doc__)
@click.argument("workload")
@click.option("--batch", default=4)
@click.option("--layout", default="NCHW")
def main(workload: str, batch: int, layout: str) -> None:
    cpu, speedups = get_device("cpu"), []
    items = read_workloads([workload], Options(batch=batch, dtype="float32", layout=layout)).items
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["AUTOTUNED_DIR"]:
        for problem in (item.problem for item in items if isinstance(item.problem, at.ConvProblem)):
            winner = at.Handle("cpu").find(problem)[0]
            times = cpu.time(rival_calls(problem, fused=False, device="cpu") * _ROUNDS, 1)
            (stock, _), (ours, _) = min(times[::2]), min(times[1::2])
            speedups.append(stock / ours)
            print(f"{speedups[-1]:5.2f}x {stock:8.0f} us {ours:8.0f} us  {problem}  {winner.name}")
        print(f"{cpu.model}; {len(speedups)} problems, searched in {at.autotune_status()['search_seconds']:.1f} s")
    behind = sum(speedup < 0.95 for speedup in speedups)
    print(
        f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x, {behind} under 0.95x"
    )


if __name__ == "__main__":
    main()
