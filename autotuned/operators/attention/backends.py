"""PyTorch's backends, each run by its own operators, since the switches that select one are seen by every thread."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from autotuned.core.device import Device
from autotuned.core.problem import Scalars
from autotuned.dropin.tensor_plan import TensorPlan
from autotuned.operators.attention.problem import AttentionProblem, hidden_keys

_aten = torch.ops.aten
_MASK_ALIGNMENT = 8  # of the rows that the efficient backend reads
_Results = tuple[Tensor, Tensor | None]  # out and dq


def _flash(qkv: list[Tensor], dy: Tensor | None, mask: None, dropout: float, causal: bool) -> _Results:
    out, *saved, seed, offset, _ = _aten._scaled_dot_product_flash_attention.default(*qkv, dropout, causal)
    backward = _aten._scaled_dot_product_flash_attention_backward.default
    return out, dy if dy is None else backward(dy, *qkv, out, *saved, dropout, causal, seed, offset)[0]


def _efficient(qkv: list[Tensor], dy: Tensor | None, mask: Tensor | None, dropout: float, causal: bool) -> _Results:
    if mask is not None:
        if spare := -mask.shape[-1] % _MASK_ALIGNMENT:
            mask = F.pad(mask, (0, spare))[..., :-spare]
        mask = mask.expand(*qkv[0].shape[:3], qkv[1].shape[2])
    out, *saved = _aten._scaled_dot_product_efficient_attention.default(*qkv, mask, dy is not None, dropout, causal)
    backward, wanted = _aten._scaled_dot_product_efficient_attention_backward.default, [True, True, True, False]
    return out, dy if dy is None else backward(dy, *qkv, mask, out, *saved, dropout, wanted, causal)[0]


def _cudnn(qkv: list[Tensor], dy: Tensor | None, mask: Tensor | None, dropout: float, causal: bool) -> _Results:
    forward = _aten._scaled_dot_product_cudnn_attention.default
    out, log_sums, *lengths, seed, offset, _ = forward(*qkv, mask, dy is not None, dropout, causal)
    backward = _aten._scaled_dot_product_cudnn_attention_backward.default
    return out, dy if dy is None else backward(dy, *qkv, out, log_sums, seed, offset, mask, *lengths, dropout, causal)[
        0
    ]


_PASSES: dict[str, Callable[..., _Results]] = {"flash": _flash, "efficient": _efficient, "cudnn": _cudnn}


def trial(problem: AttentionProblem, backend: str, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], None]:
    (dropout, delivers), qkv, mask = scalars, [tensors[name] for name in "qkv"], None
    if problem.mask:
        hidden = torch.as_tensor(hidden_keys(problem.mask[-1]), device=qkv[0].device)
        mask = qkv[0].new_zeros(problem.mask).masked_fill(hidden, torch.finfo(torch.float16).min)
    passes = functools.partial(_PASSES[backend], qkv, tensors.get("dy"), mask, float(dropout), problem.causal)
    generator = torch.cuda.default_generators[qkv[0].device.index]

    def run() -> None:
        # The job's random numbers must not depend on whether it has searched.
        offset = generator.get_offset()
        try:
            out, dq = passes()
        finally:
            generator.set_offset(offset)
        if delivers:
            tensors["out"].copy_(out)
            if dq is not None:
                tensors["dq"].copy_(dq)

    run()  # cuDNN builds its plan now, and not on the clock
    return run


class BackendPlan(TensorPlan):
    def __init__(self, problem: AttentionProblem, device: Device, backend: str) -> None:
        super().__init__(problem, device)
        self._trial = functools.partial(trial, problem, backend)

    def _prepare(self, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], Any]:
        return self._trial(tensors, scalars)
