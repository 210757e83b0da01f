"""Matrix products. No gradients are recorded."""

from typing import Any

from autotuned.operators.matmul import OPERATOR
from autotuned.operators.matmul.problem import MatmulProblem
from autotuned.runtime.process import TABLE
from autotuned.runtime.routing import ProblemRoute, Tensors
from autotuned.runtime.tensors.view import TensorView, view_of


def matmul(a: Any, b: Any, bias: Any = None, *, out: Any = None, allow_tf32: bool = False) -> Any:
    """a @ b + bias, where a is (m, k) or (batch, m, k), b is (k, n) or (batch, k, n), and bias is (n,).

    A side with no batch axis is shared across the other's. Transposed views are not copied. The result is contiguous,
    and of a's kind and device.
    """
    return TABLE.call(_route, (a, b, bias, out), (allow_tf32,), ())


def _is_transposed(view: TensorView) -> bool:
    """Whether it lies column by column, dense or not. A vector is the same either way."""
    if len(view.shape) < 2 or min(view.shape[-2:]) <= 1:
        return False
    return 0 < abs(view.byte_strides[-2]) < abs(view.byte_strides[-1])


def _route(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    a, b = view_of("a", tensors[0]), view_of("b", tensors[1])
    problem = MatmulProblem(
        a=a.shape,
        b=b.shape,
        transpose_a=_is_transposed(a),
        transpose_b=_is_transposed(b),
        bias=tensors[2] is not None,
        dtype=a.dtype,
        allow_tf32=options[0],
    )
    return ProblemRoute(OPERATOR, problem, ("a", "b", "bias", "out"), tensors)
