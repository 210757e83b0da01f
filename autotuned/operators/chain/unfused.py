"""A chain as the sequence of PyTorch's own kernels that it replaces, which a search times beside it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotuned.core.problem import Scalars
from autotuned.dropin.platform import CPU, GPU
from autotuned.operators.batch_norm import aten as batch_norm
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.chain.problem import ChainProblem
from autotuned.operators.group_norm import aten as group_norm
from autotuned.operators.group_norm.problem import GroupNormProblem
from autotuned.operators.layer_norm import aten as layer_norm
from autotuned.operators.layer_norm.problem import LayerNormProblem


def sequence(chain: ChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], Any]:
    """It returns y, or dx, and the norm's other results."""
    dtype, result = getattr(torch, chain.dtype), getattr(torch, str(chain.result))
    x = tensors["x"].to(dtype)
    activate, gate = activation_and_gradient(chain.activation, scalars[2])
    name, *arguments = _norm_call(chain, tensors | {"x": x, "dy": (slot := torch.empty_like(x))}, scalars)
    stock = (GPU if x.is_cuda else CPU).stock(name)
    position = next(at for at, argument in enumerate(arguments) if argument is (x if chain.is_forward else slot))

    def norm(value: Tensor) -> Any:
        return stock(*arguments[:position], value, *arguments[position + 1 :])

    def forward() -> Any:
        z, *rest = norm(tensors["x"].to(dtype))
        return activate(z.add_(tensors["other"]) if chain.adds else z).to(result), *rest

    def backward() -> Any:
        dy = tensors["dy"] + tensors["other"] if chain.adds else tensors["dy"]
        dx, *rest = norm(gate(dy.to(dtype), tensors.get("saved", x)))
        return dx.to(result), *rest

    return forward if chain.is_forward else backward


def activation_and_gradient(name: str | None, leak: float) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The first works in place."""
    aten = torch.ops.aten
    if name is None:
        return lambda z: z, lambda dy, z: dy
    if name == "relu":
        return torch.relu_, lambda dy, z: aten.threshold_backward.default(dy, z, 0)
    spelled: dict[str, tuple[str, dict[str, Any]]] = {
        "relu6": ("hardtanh", {"min_val": 0, "max_val": 6}),
        "leaky_relu": (name, {"negative_slope": leak}),
        "gelu_tanh": ("gelu", {"approximate": "tanh"}),
    }
    operator, options = spelled.get(name, (name, {}))
    gate = functools.partial(getattr(aten, f"{operator}_backward").default, **options)
    if name == "leaky_relu":
        gate = functools.partial(gate, self_is_result=False)
    return functools.partial(getattr(aten, f"{operator}_").default, **options), gate


def _norm_call(chain: ChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    fields: dict[str, Any] = {name: getattr(chain, name) for name in ("input", "dtype", "direction", "weight")}
    fields["bias"], sums = chain.bias or not chain.is_forward, chain.weight_gradient or chain.bias
    if chain.norm == "batch":
        fields |= {"layout": chain.layout, "training": chain.training, "running_stats": chain.running_stats}
        return batch_norm.stock_call(BatchNormProblem(**fields), tensors, scalars[:2])
    shape = chain.input[0], chain.groups
    tensors = tensors | {name: tensors[name].view(shape) for name in ("mean", "inv_std")}
    if chain.norm == "group":
        return group_norm.stock_call(GroupNormProblem(groups=chain.groups, **fields), tensors, scalars[1:2])
    tensors = {"dbias": tensors["x"][0]} | tensors
    return layer_norm.stock_call(LayerNormProblem(parameter_gradients=sums, **fields), tensors, scalars[1:2])
