"""The operators that stand for a chain in a compiled graph. Inductor can't see into them."""

from typing import Any

import torch
from torch import Tensor

from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.base.layout import dense_strides
from autotuned.core.problem import Scalars
from autotuned.operators.chain import OPERATOR
from autotuned.operators.chain.inductor import plain
from autotuned.operators.chain.problem import ChainProblem
from autotuned.runtime.process import TABLE
from autotuned.runtime.routing import ProblemRoute, Tensors

_FORWARD = ("x", "other", "running_mean", "running_var", "weight", "bias")
_BACKWARD = ("dy", "other", "saved", "forward_kept", "x", "mean", "inv_std", "weight")
_FORWARD_SCHEMA = (
    "(Tensor x, Tensor? other, Tensor(a!) running_mean, Tensor(b!) running_var, Tensor weight, Tensor bias, "
    "str? activation, float momentum, float eps, float leak)"
)
_BACKWARD_SCHEMA = (
    "(Tensor dy, Tensor? other, Tensor? saved, Tensor? forward_kept, Tensor x, Tensor mean, Tensor inv_std, "
    "Tensor weight, str? activation, float leak)"
)


def chain_of(x: Tensor, activation: str | None, **fields: Any) -> ChainProblem:
    dtype = str(x.dtype).removeprefix("torch.")
    return ChainProblem(norm="batch", input=tuple(x.shape), layout="NHWC", dtype=dtype, activation=activation, **fields)


def _posed(tensors: Tensors, activation: str | None) -> tuple[ChainProblem, dict[str, Tensor]]:
    names, direction = (_FORWARD, "forward") if len(tensors) == len(_FORWARD) else (_BACKWARD, "backward")
    given = {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}
    links = {"adds": "other" in given, "reads_saved": "saved" in given}
    return chain_of(given["x"], activation, direction=direction, **links), given


def _route(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    chain = _posed(tensors, *options)[0]
    route = ProblemRoute(OPERATOR, chain, _FORWARD if chain.is_forward else _BACKWARD, tensors)
    route.subject.may_miss = True  # a graph from Inductor's cache may be older than the snapshot
    return route


def _run(tensors: Tensors, activation: str | None, scalars: Scalars) -> list[Tensor]:
    try:
        return list(TABLE.call(_route, tensors, (activation,), scalars))
    except (DeviceLost, OutOfMemory):
        raise
    except BackendError:
        computed = plain.results(*_posed(tensors, activation), scalars)
        return [empty.copy_(result) for empty, result in zip(_empties(tensors, activation), computed, strict=True)]


def _empties(tensors: Tensors, activation: str | None) -> list[Tensor]:
    chain, given = _posed(tensors, activation)
    written = [operand for operand in chain.operands if operand and operand.access == "write"]
    return [given["x"].new_empty_strided(one.shape, one.strides, dtype=getattr(torch, one.dtype)) for one in written]


def _forward(*given: Any) -> list[Tensor]:
    return _run(given[:-4], given[-4], given[-3:])


def _backward(*given: Any) -> list[Tensor]:
    return _run(given[:-2], given[-2], (0.0, 0.0, given[-1]))


class _Differentiated(torch.autograd.Function):
    """After a residual, the only activation is ReLU, whose result tells its gradient."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        x, other, _, _, weight, _, ctx.activation, _, _, ctx.leak = given
        y, mean, inv_std, kept = torch.ops.autotuned.chain_forward(*given)
        ctx.adds, gates = other is not None, ctx.activation is not None
        saved, forward_kept = (y if gates and ctx.adds else None), (kept if gates and not ctx.adds else None)
        ctx.save_for_backward(saved, forward_kept, x, mean, inv_std, weight)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        if dy.stride() != dense_strides(tuple(dy.shape), True):
            dy = dy.contiguous(memory_format=torch.channels_last if dy.ndim == 4 else torch.channels_last_3d)
        dx, dweight, dbias, *g = CHAIN_BACKWARD(dy, None, *ctx.saved_tensors, ctx.activation, ctx.leak)
        return dx, (g[0] if g else dy) if ctx.adds else None, None, None, dweight, dbias, None, None, None, None


for _name, _schema, _kernel, _options in (
    ("autotuned::chain_forward", f"{_FORWARD_SCHEMA} -> (Tensor, Tensor, Tensor, Tensor)", _forward, 4),
    ("autotuned::chain_backward", f"{_BACKWARD_SCHEMA} -> Tensor[]", _backward, 2),
):
    torch.library.define(_name, _schema, tags=[torch.Tag.needs_exact_strides])
    torch.library.impl(_name, "default", _kernel)
    torch.library.register_fake(_name, lambda *given, at=-_options: _empties(given[:at], given[at]))
torch.library.define("autotuned::chain", f"{_FORWARD_SCHEMA} -> Tensor")
torch.library.impl("autotuned::chain", "CompositeImplicitAutograd", _Differentiated.apply)

CHAIN, CHAIN_BACKWARD = torch.ops.autotuned.chain.default, torch.ops.autotuned.chain_backward.default
