"""What a training step loses to a collective in its backward pass, with stock PyTorch and with the drop-in.

    python -m tools.bench_collective [JOB] [--store DIR]

NCCL needs two cards. In its place a kernel holds 16 multiprocessors for 12 ms, on a stream of its own.
"""

import statistics
import time
from pathlib import Path

import click
import torch

import autotuned as at
import autotuned.torch
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.modules import Source, pointer
from autotuned.devices.registry import get_device
from tools.jobs import JOBS
from tools.scratch_store import scratch_store

_HELD_NS = 12_000_000
_BLOCKS, _THREADS, _SHARED_BYTES = 16, 640, 48 << 10  # as NCCL launches its all-reduce
_ROUNDS = 11


@click.command(help=__doc__)
@click.argument("name", default="resnet50", type=click.Choice(list(JOBS)), metavar="[JOB]")
@click.option("--store", type=click.Path(path_type=Path), help="Start on DIR/store, and not on an empty one.")
def main(name: str, store: Path | None) -> None:
    with torch.device("cuda"):
        job = JOBS[name](1)
    device, side = get_device("cuda:0"), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    assert isinstance(device, CudaDevice)
    module = device.modules.load(Source.beside(__file__, "collective.cu"), {})
    hold = module.launch("hold", [_BLOCKS], [_THREADS], [pointer(0)], _SHARED_BYTES)

    def step_ms(held_ns: int) -> float:
        began = time.perf_counter()
        with torch.autocast("cuda", job.autocast, enabled=job.autocast is not None):
            loss = job.loss(job.model, 0)
        side.wait_stream(torch.cuda.current_stream())
        hold.run((held_ns,), 0, side.cuda_stream, ())
        loss.backward()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - began)

    def report(mode: str) -> None:
        pairs = [(step_ms(0), step_ms(_HELD_NS)) for _ in range(3 + _ROUNDS)][3:]
        alone, beside = (statistics.median(times) for times in zip(*pairs, strict=True))
        click.echo(f"{mode:8}{alone:6.1f} ms alone, {beside:6.1f} beside the collective: it loses {beside - alone:.1f}")

    with scratch_store(store):
        report("stock")
        autotuned.torch.enable()
        step_ms(0)
        at.settle()
        report("drop-in")
        click.echo(f"{torch.cuda.get_device_name()}; {at.autotune_status()['searches']} searches")


if __name__ == "__main__":
    main()
