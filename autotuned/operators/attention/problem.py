"""Attention's forward pass and, in training, its backward pass, which one backend has to run together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from autotuned.base import validate
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import EPSILON, Array, narrow_dtype_name
from autotuned.base.layout import Shape, dense_strides, shape_text
from autotuned.core.problem import (
    Check,
    Expected,
    Fields,
    Operand,
    Problem,
    Scalars,
    Values,
    sample_axis,
    sample_positions,
)

BACKENDS = ("cudnn", "flash", "efficient")
Q, K, V, DY, OUT, DQ = range(6)
_USUAL_DROPOUT = 0.1


def hidden_keys(length: int) -> Array:
    """Those that a trial's mask hides."""
    return np.asarray(np.arange(length) % 7 == 3)


@dataclass(frozen=True, kw_only=True)
class AttentionProblem(Problem):
    """Only trials run its plans, which take (q, k, v, dy, out, dq) and the scalars (dropout, whether to write).

    Each of q, k and v is a shape (batch, heads, length, width) and its strides.
    """

    group: ClassVar[str] = "aten::attention"

    q: tuple[Shape, Shape]
    k: tuple[Shape, Shape]
    v: tuple[Shape, Shape]
    dtype: str
    backends: tuple[str, ...]  # PyTorch's own pick, and then the others that may take its place
    mask: Shape = ()
    causal: bool = False
    dropout: bool = False
    differentiated: bool = True

    def __post_init__(self) -> None:
        for name in "qkv":
            shape, strides = getattr(self, name)
            self._set(**{name: (validate.shape(name, shape, range(4, 5)), tuple(strides))})
        backends = tuple(validate.one_of("backends", name, BACKENDS) for name in self.backends)
        self._set(dtype=narrow_dtype_name(self.dtype), backends=backends, mask=tuple(self.mask))

    @property
    def flops(self) -> int:
        (batch, heads, length, width), (_, _, keys, value_width) = self.q[0], self.v[0]
        return batch * heads * length * keys * (width + value_width) * (7 if self.differentiated else 2) >> self.causal

    @cached_property
    def operands(self) -> tuple[Operand | None, ...]:
        given = [Operand(name, *getattr(self, name), self.dtype) for name in "qkv"]  # type: ignore[call-arg]
        shape = (*self.q[0][:3], self.v[0][3])
        out = Operand("out", shape, dense_strides(shape), self.dtype, "write")
        if not self.differentiated:
            return *given, None, out, None
        # A model's gradient has the layout of its result, which follows q's.
        tokens_first = self.q[1][2] > self.q[1][1]
        strides = (out.strides[0], shape[3], shape[1] * shape[3], 1) if tokens_first else out.strides
        dq = Operand("dq", self.q[0], dense_strides(self.q[0]), self.dtype, "write")
        return *given, Operand("dy", shape, strides, self.dtype), out, dq

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("q", "k", "v")

    @classmethod
    def caption(cls, fields: Fields) -> list[str]:
        sizes = [f"{name}={shape_text(fields[name][0])}" for name in "qk"] + [
            f"mask={shape_text(fields['mask'])}"
        ] * bool(fields["mask"])
        flags = [name for name in ("causal", "dropout") if fields[name]]
        return ["attention", "training" if fields["differentiated"] else "inference", *sizes, fields["dtype"], *flags]

    def checks(self) -> Sequence[Check]:
        """Backends leave their results in tensors of PyTorch's. They are timed without the copy that a check needs."""
        inputs = {
            slot: (0.0, 1.5) for slot, operand in enumerate(self.operands) if operand and operand.access == "read"
        }
        return [Check(inputs, (0.0, True)), Check(inputs, (self.dropout * _USUAL_DROPOUT, False), finite=False)]

    def expected(self, inputs: dict[int, Values], scalars: Scalars, rng: np.random.Generator) -> Iterator[Expected]:
        (_, heads, length, width), (_, _, keys, value_width) = self.q[0], self.v[0]
        for sample, head in zip(*sample_positions(self.q[0][:2], rng, 2), strict=True) if scalars[1] else ():
            rows, columns = sample_axis(length, 4, rng), np.arange(keys)

            def read(slot: int, positions: Array, size: int, sample: int = sample, head: int = head) -> Array:
                shared = heads // (self.k if slot == K else self.v if slot == V else self.q)[0][1]
                return inputs[slot](sample, head // shared, *np.ix_(positions, np.arange(size)))

            k, v = read(K, columns, width), read(V, columns, value_width)
            hidden = hidden_keys(self.mask[-1] if self.mask else 1) | (self.causal & (columns > rows[:, None]))
            scores = np.where(hidden, -np.inf, np.einsum("iw,jw->ij", read(Q, rows, width), k) * width**-0.5)
            weights = np.exp(scores - scores.max(1, keepdims=True))
            weights /= weights.sum(1, keepdims=True)
            results = {OUT: np.einsum("ij,jw->iw", weights, v)}
            if self.differentiated:
                dweights = np.einsum("iw,jw->ij", read(DY, rows, value_width), v)
                dscores = weights * (dweights - (weights * dweights).sum(1, keepdims=True))
                results[DQ] = np.einsum("ij,jw->iw", dscores, k) * width**-0.5
            for slot, values in results.items():
                at = np.array(sample), np.array(head), *np.ix_(rows, np.arange(values.shape[1]))
                yield Expected(slot, at, values, 4 * max(EPSILON[self.dtype], EPSILON["float16"]) * (1 + abs(values)))
