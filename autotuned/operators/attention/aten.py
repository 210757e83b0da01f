"""aten::_fused_sdp_choice, which picks the backend of `scaled_dot_product_attention`."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from autotuned.base.dtypes import narrow_dtype_name
from autotuned.base.layout import Shape
from autotuned.core.problem import Scalars
from autotuned.core.strided import innermost_first
from autotuned.dropin.platform import C, Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Choice, Declined, Given, Light, Part, Translation
from autotuned.operators.attention.backends import trial
from autotuned.operators.attention.problem import BACKENDS, AttentionProblem

_NUMBERS = {name: getattr(C._SDPBackend, f"{name.upper()}_ATTENTION").value for name in BACKENDS}
_CAN_USE = {"cudnn": "cudnn", "flash": "flash", "efficient": "mem_efficient"}
# cuDNN takes about 0.1 s to plan a size. A layer may have so many before it counts as one whose sizes vary.
_MOST_PLANNED_SIZES = 3
_SHORT = 128  # up to this length the efficient backend usually beats flash
_planned_sizes = defaultdict[tuple[Any, ...], set[tuple[Shape, Shape]]](set)


def kernels(platform: Platform) -> list[AtenKernel]:
    return [AtenKernel("_fused_sdp_choice", _choose, light=Light(), probes=True, is_choice=True)]


def _choose(
    settings: Settings, stock: int, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *rest: Any
) -> Translation:
    dropout, causal, _, grouped = rest
    # A checkpoint's first run needs no gradient, but its backend has to be able to compute one.
    with C._DisableTorchDispatch(), torch.set_grad_enabled(settings.differentiated):
        qkv = [tensor.detach().requires_grad_() if settings.differentiated else tensor for tensor in (q, k, v)]
        parameters = C._SDPAParams(*qkv, mask, dropout, causal, grouped)
        usable = [name for name in BACKENDS if getattr(C, f"_can_use_{_CAN_USE[name]}_attention")(parameters, False)]
    usual = usable[:1] + [name for name in usable if name != "cudnn"][:1]  # in either of PyTorch's own orders
    if not (picked := next((name for name in usual if _NUMBERS[name] == stock), None)):
        raise Declined("no fused backend takes it, or the program has ranked the backends itself")
    others = [name for name in usable if name != picked and _is_interchangeable({name, picked}, q, k, v, mask)]
    if mask is not None:  # cuDNN attends to a row that is wholly masked, where the others give zeros
        others = [name for name in others if name != "cudnn"]
    if not others:
        raise Declined(f"only the backend {picked} takes it, or gives its result these strides")
    geometry: dict[str, Any] = {
        name: (tuple(one.shape), one.stride()) for name, one in zip("qkv", (q, k, v), strict=True)
    }
    problem = AttentionProblem(
        **geometry,
        dtype=narrow_dtype_name(q.dtype),
        backends=(picked, *others),
        mask=() if mask is None else tuple(mask.shape),
        causal=causal,
        dropout=dropout > 0,
        differentiated=settings.differentiated,
    )
    planless = others[-1] if k.shape[2] <= _SHORT else others[0]
    unplanned = planless if picked == "cudnn" and _varies(problem) else picked
    # The route wants a tensor for dy too. It launches nothing, so any of the right shape will do.
    part = Part(problem, {"q": Given(0), "k": Given(1), "v": Given(2), "dy": Given(0)})
    return Translation([part], [Choice(_NUMBERS, stock, _NUMBERS[unplanned])])


def _is_interchangeable(backends: set[str], q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    """A program may view the result, so its strides must stay. They follow q's, except in the efficient backend."""
    is_aligned = all(stride % 8 == 0 for tensor in (q, k, v) for stride in (*tensor.stride()[:3], tensor.shape[3]))
    if not is_aligned or q.shape[3] != v.shape[3] or 0 in (*q.stride(), *k.stride(), *v.stride()):
        return False
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        return False
    tokens_first = innermost_first(tuple(q.shape), q.stride()) == [axis for axis in (3, 1, 2, 0) if q.shape[axis] > 1]
    return "efficient" not in backends or (tokens_first and q.shape[1] == k.shape[1] == v.shape[1])


def _varies(problem: AttentionProblem) -> bool:
    (q, _), (k, _) = problem.q, problem.k
    sizes = _planned_sizes[q[1], k[1], q[3], bool(problem.mask), problem.causal, problem.differentiated]
    if len(sizes) < _MOST_PLANNED_SIZES:
        sizes.add((q, k))
    return (q, k) not in sizes


def stock_call(problem: AttentionProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    return (trial(problem, problem.backends[0], tensors, scalars),)
