"""at.matmul beside PyTorch's on a GPU, with the floor that memory or arithmetic sets.

python -m tools.bench_matmul [--only TEXT] [--candidates]
"""

import functools
import statistics
import time
from typing import Any

import click
import torch

import autotuned as at
from tools.scratch_store import scratch_store
from tools.timing import Run, copy_bytes_per_us, device_us, flops_per_us, host_us

_CALLS = 4
_DEFAULTS: dict[str, Any] = {"dtype": "bfloat16"}


def _linear(rows: int, inputs: int, outputs: int, **fields: Any) -> dict[str, Any]:
    return {"a": (rows, inputs), "b": (inputs, outputs), "transpose_b": True, **fields}


CASES: dict[str, dict[str, Any]] = {
    "BERT QKV": _linear(8192, 768, 2304, bias=True),
    "BERT MLP down": _linear(8192, 3072, 768, bias=True),
    "BERT MLP, float16": _linear(8192, 768, 3072, dtype="float16"),
    "BERT MLP, TF32": _linear(4096, 768, 3072, dtype="float32", allow_tf32=True),
    "BERT MLP, float32": _linear(1024, 768, 3072, dtype="float32"),
    "BERT data gradient": {"a": (8192, 3072), "b": (3072, 768)},
    "BERT weight gradient": {"a": (768, 8192), "b": (8192, 768), "transpose_a": True},
    "Llama MLP up": _linear(4096, 4096, 11008),
    "GPT-2 logits": _linear(1024, 768, 50257),
    "attention scores": {"a": (96, 512, 64), "b": (96, 64, 512), "transpose_b": True},
    "attention values": {"a": (96, 512, 512), "b": (96, 512, 64)},
    "decoding 1": _linear(1, 4096, 11008),
    "decoding 1, bias": _linear(1, 4096, 4096, bias=True),
    "decoding 16": _linear(16, 11008, 4096),
    "decoding 128": _linear(128, 4096, 4096),
    "decoding attention": {"a": (256, 1, 128), "b": (256, 128, 1024), "transpose_b": True},
    "one column": {"a": (8192, 4096), "b": (4096, 1)},
    "LoRA down": _linear(8192, 4096, 16),
    "LoRA up": _linear(8192, 16, 4096),
    "tall": _linear(800_000, 48, 96),
    "tall, odd": _linear(200_000, 147, 64),
    "long sum": {"a": (64, 1_000_000), "b": (1_000_000, 160), "transpose_a": True},
    "long sum, odd": {"a": (32, 1_000_000), "b": (1_000_000, 27), "transpose_a": True},
    "shared weights": {"a": (256, 64), "b": (64, 64, 3136)},
}


def _operands(problem: at.MatmulProblem) -> list[torch.Tensor]:
    dtype = getattr(torch, problem.dtype)
    return [
        torch.empty_strided(operand.shape, operand.strides, dtype=dtype, device="cuda").normal_(0, problem.k**-0.25)
        for operand in problem.operands
        if operand and operand.access == "read"
    ]


def _pytorch(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> Run:
    return functools.partial(torch.matmul, a, b) if bias is None else functools.partial(torch.addmm, bias, a, b)


def _repeatedly(run: Run) -> None:
    for _ in range(_CALLS):
        run()


@click.command(help=__doc__)
@click.option("--only", default="", help="Keep the cases whose name has this text.")
@click.option("--candidates", is_flag=True, help="Print every candidate with its time in the search.")
def main(only: str, candidates: bool) -> None:
    cases = {name: at.MatmulProblem(**_DEFAULTS | case) for name, case in CASES.items() if only in name}
    if not cases:
        raise click.UsageError("no case has the text given to --only")
    click.echo(f"{torch.cuda.get_device_name()}; device times in us with L2 warm, as the search takes them")
    click.echo(
        f"{'':22}{'floor':>7}{'PyTorch':>8}{'ours':>8}{'ratio':>6}{'host: PyTorch':>14}{'ours':>6}{'search s':>9}"
    )
    ratios = []
    with scratch_store():
        for name, problem in cases.items():
            began = time.perf_counter()
            results = at.Handle("cuda:0").find(problem)
            seconds = time.perf_counter() - began
            moved = sum(operand.nbytes for operand in problem.operands if operand)
            floor = max(moved / copy_bytes_per_us(), problem.flops / flops_per_us(problem.dtype))
            operands = _operands(problem)
            torch.backends.cuda.matmul.allow_tf32 = problem.allow_tf32
            runs = _pytorch(*operands), functools.partial(at.matmul, *operands, allow_tf32=problem.allow_tf32)
            expected, got = (torch.as_tensor(run()) for run in runs)
            verdict = "" if (got - expected).abs().max() <= 0.05 * expected.abs().max() else "WRONG: "
            batches = device_us([functools.partial(_repeatedly, run) for run in runs], 15, flush=False, spins=2)
            theirs, ours = (each / _CALLS for each in batches)
            ratios.append(ours / theirs)
            click.echo(
                f"{name:22}{floor:7.1f}{theirs:8.1f}{ours:8.1f}{ratios[-1]:6.2f}{host_us(runs[0]):14.1f}"
                f"{host_us(runs[1]):6.1f}{seconds:9.2f}  {verdict}{results[0].name.partition('/')[2]}"
            )
            for result in results if candidates else []:
                click.echo(f"{result.time_us:45.1f}  {result.name.partition('/')[2]}, {result.workspace} bytes")
    click.echo(f"ours over PyTorch: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
