"""aten::sum and aten::mean over a list of axes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Translation
from autotuned.operators.reduction.problem import ReductionProblem

_NAMES = {False: "sum.dim_IntList", True: "mean.dim"}


def kernels(platform: Platform) -> list[AtenKernel]:
    light = Light(least_bytes=4 << 20)
    return [
        AtenKernel(name, functools.partial(_reduce, mean), light=light, probes=True) for mean, name in _NAMES.items()
    ]


def _reduce(
    mean: bool, settings: Settings, wanted: Tensor, x: Tensor, axes: Sequence[int] | None, keeps_axes: bool, dtype: Any
) -> Translation:
    if wanted.dtype not in (x.dtype, torch.float32):
        raise Declined("its terms are rounded to another dtype before they are added")
    positive = tuple(axis % x.ndim for axis in axes or range(x.ndim))
    fields = {"axes": positive, "keeps_axes": keeps_axes, "mean": mean, "dtype": strided(wanted).dtype}
    return like({"out": wanted}, ReductionProblem(input=strided(x), **fields), {"x": Given(0)})  # type: ignore[arg-type]


def stock_call(problem: ReductionProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    return _NAMES[problem.mean], tensors["x"], problem.axes, problem.keeps_axes, tensors["out"].dtype
