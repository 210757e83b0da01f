"""Batch norm over axis 1 of 2 to 5 dimensions. No gradients are recorded."""

from typing import Any

from autotuned.base import validate
from autotuned.base.dtypes import NEGLIGIBLE
from autotuned.base.errors import ArgumentError
from autotuned.operators.batch_norm import OPERATOR
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.runtime.process import TABLE
from autotuned.runtime.routing import ProblemRoute, Tensors
from autotuned.runtime.tensors.view import view_of


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Any, Any, Any]:
    """Return y, and the mean and 1 / sqrt(variance + eps) that made it, which are float32 for 16-bit x.

    Training uses the batch's statistics, and updates the running ones in place unless they are None.
    """
    tensors, scalars = (x, running_mean, running_var, weight, bias), _scalars(momentum, eps)
    results: tuple[Any, Any, Any] = TABLE.call(_route_forward, tensors, (training, scalars[1]), scalars)
    return results


def batch_norm_backward(
    dy: Any, x: Any, weight: Any, mean: Any, inv_std: Any, *, training: bool = True, eps: float = 1e-5
) -> tuple[Any, Any, Any]:
    """Return dx, dweight and dbias, from what `batch_norm` took and returned. `weight` may be None."""
    tensors = (dy, x, weight, mean, inv_std)
    results: tuple[Any, Any, Any] = TABLE.call(_route_backward, tensors, (training,), _scalars(0.0, eps))
    return results


def _scalars(momentum: float, eps: float) -> tuple[float, float]:
    if not (type(momentum) is type(eps) is float):
        momentum, eps = validate.real("momentum", momentum), validate.real("eps", eps)
    if not eps >= 0:
        raise ArgumentError(f"eps is {eps}; it must be at least 0")
    return momentum, eps


def _problem(x: Any, training: Any, **others: Any) -> BatchNormProblem:
    view = view_of("x", x)
    layout = "NHWC" if view.channels_last else "NCHW"
    training = validate.boolean("training", training)
    return BatchNormProblem(input=view.shape, dtype=view.dtype, layout=layout, training=training, **others)


def _route_forward(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    x, running_mean, running_var, weight, bias = tensors
    running_stats = running_mean is not None or running_var is not None
    problem = _problem(x, options[0], weight=weight is not None, bias=bias is not None, running_stats=running_stats)
    # The first choice gives constant data the right result, which a vendor's winner may not where eps is lost.
    untimed = options[1] < NEGLIGIBLE and view_of("x", x).device != "cpu"
    return ProblemRoute(OPERATOR, problem, problem.arguments, tensors, untimed=untimed)


def _route_backward(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    problem = _problem(tensors[1], options[0], direction="backward", weight=tensors[2] is not None)
    return ProblemRoute(OPERATOR, problem, problem.arguments, tensors)
