"""Four processes need the same Triton kernel. One of them searches, and all four run its winner."""

import multiprocessing

import torch
import triton
import triton.language as tl

import autotuned as at


@triton.jit
def add_scaled_kernel(x, y, factor, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(y + offsets, tl.load(y + offsets, inside) + factor * tl.load(x + offsets, inside), inside)


@at.tunable(
    group="add_scaled",
    configs=[{"block": block, "warps": warps} for block in (128, 1024, 4096) for warps in (2, 8)],
    key=lambda x, y, factor: x.numel(),
)
def add_scaled(x: torch.Tensor, y: torch.Tensor, factor: float, *, block: int, warps: int) -> None:
    add_scaled_kernel[(triton.cdiv(x.numel(), block),)](x, y, factor, x.numel(), BLOCK=block, num_warps=warps)


def work(rank: int) -> tuple[int, str]:
    at.set_flags({"FLAGS_use_autotune": True})
    x, y = torch.ones(2, 1 << 24, device=f"cuda:{rank % torch.cuda.device_count()}")
    with torch.cuda.device(x.device):
        add_scaled(x, y, 2.0)
        assert (y == 3).all()
        at.settle()  # only for the report below: a job would pick the winner up as it goes
    (winner,) = at.choices().values()
    return at.autotune_status()["searches"], winner


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as pool:
        searches, winners = zip(*pool.map(work, range(4), chunksize=1), strict=True)
    print(f"4 processes, searches: {sum(searches)}, winners: {len(set(winners))} ({winners[0]})")
