"""The ATen operators that make up chains, and the hook's description of one as a problem."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from autotuned.base.layout import dense_strides, same_memory
from autotuned.core.problem import Scalars
from autotuned.dropin.links import Link, Role
from autotuned.dropin.platform import Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import CHAIN_PLANNER, AtenKernel, Declined, Light, Part, Stages, Translation
from autotuned.operators.chain import inductor, unfused
from autotuned.operators.chain.inductor import contest
from autotuned.operators.chain.problem import ACTIVATIONS, LARGE_BYTES, NORMS, ChainProblem

_DTYPES = {5: "float16", 6: "float32", 15: "bfloat16"}  # by c10::ScalarType
_NORMS = {"native_batch_norm": "batch", "cudnn_batch_norm": "batch"}
_NORMS |= {"native_group_norm": "group", "native_layer_norm": "layer"}
# Each activation's operator, and its gradient's.
_ACTIVATIONS = {"relu": ("relu", "threshold_backward"), "relu6": ("hardtanh", "hardtanh_backward")}
_ACTIVATIONS |= {name: (name, f"{name}_backward") for name in ("leaky_relu", "silu", "hardswish", "gelu")}
_LINKS = {
    **dict.fromkeys(("native_dropout", "native_dropout_backward"), Link(Role.READS)),
    **dict.fromkeys(("view", "as_strided", "_unsafe_view", "_reshape_alias"), Link(Role.VIEWS)),
    **dict.fromkeys(("new_empty_strided", "new_zeros"), Link(Role.ALLOCATES)),
    "_has_compatible_shallow_copy_type": Link(Role.SHARES),
    **dict.fromkeys(("clone", "copy_"), Link(Role.COPIES)),
    "_to_copy": Link(Role.CASTS),
    **dict.fromkeys(("add.Tensor", "add_.Tensor"), Link(Role.ADDS)),
    **{
        name: Link(role, ACTIVATIONS.index(activation))
        for activation, (forward, backward) in _ACTIVATIONS.items()
        for name, role in ((forward, Role.ACTIVATES), (f"{forward}_", Role.ACTIVATES), (backward, Role.GATES))
    },
    **{
        name + ending: Link(role, NORMS.index(norm))
        for name, norm in _NORMS.items()
        for ending, role in (("", Role.NORM), ("_backward", Role.NORM_GRADIENT))
    },
}


class _Vector(NamedTuple):
    size: int
    dtype: str | None
    is_aligned: bool

    @classmethod
    def of(cls, word: int) -> "_Vector":
        return cls(word >> 9, _DTYPES.get(word & 0xFF), bool(word >> 8 & 1))


def kernels(platform: Platform) -> list[AtenKernel]:
    return [
        AtenKernel(CHAIN_PLANNER, _translate, light=Light(LARGE_BYTES), links=_LINKS, companion=inductor.custom_passes)
    ]


def _translate(settings: Settings, token: Tensor, description: Sequence[int]) -> Translation:
    return Translation([Part(described_chain(description), {})], [Stages()])


def described_chain(description: Sequence[int]) -> ChainProblem:
    """hook/norms.h writes the description. It passes bare addresses, so every size and dtype is checked here."""
    kind, backward, training, *dtypes, adds, activation, reads_saved = description[:10]
    names = ["weight", "bias", "running_mean", "running_var", "mean", "inv_std"]
    vectors = dict(zip(names, map(_Vector.of, description[10:]), strict=False))
    *results, reserve = map(_Vector.of, description[16:19])
    vectors |= zip(("dweight", "dbias") if backward else ("mean", "inv_std"), results, strict=True)
    rank, norm = (len(description) - 19) // 2, NORMS[kind]
    shape, strides = tuple(description[19:-rank]), description[-rank:]
    channels_last = not same_memory(shape, strides, dense_strides(shape))
    if channels_last and (norm != "batch" or not same_memory(shape, strides, dense_strides(shape, True))):
        raise Declined("x is in no layout that its kernels have")
    if reserve.size or not set(dtypes) <= _DTYPES.keys():
        raise Declined("it needs cuDNN's reserve, or has a dtype that its kernels lack")
    statistics = vectors["mean"].size
    named_dtypes: dict[str, Any] = dict(
        zip(("dtype", "source", "result", "gradient"), map(_DTYPES.get, dtypes), strict=True)
    )
    problem = ChainProblem(
        norm=norm,
        input=(statistics, math.prod(shape) // statistics) if norm == "layer" else shape,
        layout="NHWC" if channels_last else "NCHW",
        groups=statistics // shape[0],
        direction="backward" if backward else "forward",
        training=bool(training),
        **named_dtypes,
        adds=bool(adds),
        activation=ACTIVATIONS[activation],
        reads_saved=bool(reads_saved),
        weight=bool(vectors["weight"].size),
        bias=bool(vectors["dbias" if backward else "bias"].size),
        weight_gradient=bool(backward and vectors["dweight"].size),
        running_stats=bool(vectors["running_mean"].size),
    )
    _check_vectors(problem, vectors)
    return problem


def _check_vectors(problem: ChainProblem, vectors: dict[str, _Vector]) -> None:
    operands = {operand.name: (operand.size, operand.dtype) for operand in problem.operands if operand}
    for name, vector in vectors.items():
        is_unused = name not in operands and (not vector.size or name in ("bias", "running_mean", "running_var"))
        is_left_out = not (problem.training or vector.size) and name in ("mean", "inv_std")
        if not (is_unused or is_left_out) and vector[:2] != operands.get(name):
            raise Declined(f"{name} has another size or dtype than its kernels take")
    if problem.norm == "layer" and not all(vector.is_aligned for vector in vectors.values() if vector.size):
        raise Declined("its parameters are not aligned to 16 bytes")


def stock_call(problem: ChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    return ((contest.rival if problem.compiled else unfused.sequence)(problem, tensors, scalars),)
