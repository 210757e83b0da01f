"""A training batch norm's chain in ATen's operators. Compiled, it is our rival. It also runs if we are banned."""

import torch
from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.operators.chain.problem import ChainProblem
from autotuned.operators.chain.unfused import activation_and_gradient

aten = torch.ops.aten


def results(chain: ChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Tensor, ...]:
    """The operands that the chain writes, in their order."""
    (momentum, eps, leak), x, weight = scalars, tensors["x"], tensors["weight"]
    activate, gate = activation_and_gradient(chain.activation, leak)
    if chain.is_forward:
        running = tensors["running_mean"], tensors["running_var"]
        z, mean, inv_std = aten._native_batch_norm_legit(x, weight, tensors["bias"], *running, True, momentum, eps)
        y = activate(z.add_(tensors["other"]) if chain.adds else z)
        return y, mean, inv_std, torch.cat([weight, tensors["bias"], mean, inv_std])
    g, saved = tensors["dy"] + tensors["other"] if chain.adds else tensors["dy"], tensors.get("saved", x)
    if chain.recomputes:
        factor, shift, mean, inv_std = tensors["forward_kept"].view(4, -1, *[1] * (x.ndim - 2))
        saved = ((x - mean) * (inv_std * factor) + shift).to(x.dtype)
    g, statistics = gate(g, saved), (tensors["mean"], tensors["inv_std"])
    gradients = aten.native_batch_norm_backward(g, x, weight, None, None, *statistics, True, eps, [True] * 3)
    return (*gradients, g) if chain.writes_g else tuple(gradients)
