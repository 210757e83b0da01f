"""Convolutions. Arguments mean what they mean in torch.nn.functional; no gradients are recorded."""

from collections.abc import Sequence
from typing import Any

from autotuned.base import validate
from autotuned.base.errors import ArgumentError
from autotuned.operators.conv import OPERATOR
from autotuned.operators.conv.problem import ConvProblem
from autotuned.runtime.process import TABLE
from autotuned.runtime.routing import ProblemRoute, Tensors
from autotuned.runtime.tensors.view import TensorView, view_of

Axes = int | Sequence[int]
_PLAIN = (1.0, 1.0, 0.01)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    out: Any = None,
    activation: str | None = None,
    leaky_slope: float = 0.01,
    scale: float = 1.0,
    side_input: Any = None,
    side_scale: float = 1.0,
    allow_tf32: bool = True,
) -> Any:
    """activation(scale * convolution + side_scale * side_input + bias), in 1, 2 or 3 dimensions.

    Shapes are N, C, spatial, and the layout is read from the strides. The result is of x's kind, device and layout.
    `activation` is None, "relu", "relu6", "leaky_relu" or "elu".
    """
    if not (type(scale) is type(side_scale) is type(leaky_slope) is float):
        scale, side_scale = validate.real("scale", scale), validate.real("side_scale", side_scale)
        leaky_slope = validate.real("leaky_slope", leaky_slope)
    options = (stride, padding, dilation, groups, allow_tf32, activation, scale != 1, False, 0)
    return TABLE.call(_route_forward, (x, w, bias, side_input, out), options, (scale, side_scale, leaky_slope))


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    dilation: Axes = 1,
    groups: int = 1,
    out: Any = None,
    allow_tf32: bool = True,
) -> Any:
    """A transposed convolution; w has the shape (x's channels, the result's channels / groups, taps)."""
    options = (stride, padding, dilation, groups, allow_tf32, None, False, True, output_padding)
    return TABLE.call(_route_forward, (x, w, bias, None, out), options, _PLAIN)


def conv_backward_data(
    dy: Any,
    w: Any,
    input_shape: Sequence[int],
    *,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    out: Any = None,
    allow_tf32: bool = True,
) -> Any:
    """The gradient of `conv`'s x, in dy's layout."""
    options = (stride, padding, dilation, groups, allow_tf32, input_shape)
    return TABLE.call(_route_backward_data, (dy, w, out), options, _PLAIN)


def conv_backward_weight(
    dy: Any,
    x: Any,
    weight_shape: Sequence[int],
    *,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    out: Any = None,
    allow_tf32: bool = True,
) -> Any:
    """The gradient of `conv`'s w, in x's layout."""
    options = (stride, padding, dilation, groups, allow_tf32, weight_shape)
    return TABLE.call(_route_backward_weight, (dy, x, out), options, _PLAIN)


def _shared_fields(options: Sequence[Any], leader: TensorView, other: TensorView) -> dict[str, Any]:
    """The layout is the leader's, or the other's where the leader's strides fit both."""
    channels_last = other.channels_last if leader.channels_last is None else leader.channels_last
    named = dict(zip(("stride", "padding", "dilation", "groups", "allow_tf32"), options, strict=False))
    return named | {"dtype": leader.dtype, "layout": "NHWC" if channels_last else "NCHW"}


def _route_forward(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    x, w = view_of("x", tensors[0]), view_of("w", tensors[1])
    activation, scaled, transposed, output_padding = options[5:]
    problem = ConvProblem(
        input=x.shape,
        weight=w.shape,
        transposed=transposed,
        output_padding=output_padding,
        bias=tensors[2] is not None,
        side_input=tensors[3] is not None,
        activation=activation,
        scale=0.0 if scaled else 1.0,
        **_shared_fields(options, x, w),
    )
    return ProblemRoute(OPERATOR, problem, ("x", "w", "bias", "side_input", "out"), tensors)


def _gradient_problem(argument: str, **problem_fields: Any) -> ConvProblem:
    try:
        return ConvProblem(**problem_fields)
    except ArgumentError as error:
        raise ArgumentError(f"with this {argument}, {error}") from None


def _route_backward_data(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    dy, w = view_of("dy", tensors[0]), view_of("w", tensors[1])
    shapes = {"input": validate.shape("input_shape", options[5], range(3, 6)), "weight": w.shape}
    problem = _gradient_problem("input_shape", direction="backward_data", **shapes, **_shared_fields(options, dy, w))
    return ProblemRoute(OPERATOR, problem, ("dy", "w", "out"), tensors)


def _route_backward_weight(tensors: Tensors, options: tuple[Any, ...]) -> ProblemRoute:
    dy, x = view_of("dy", tensors[0]), view_of("x", tensors[1])
    shapes = {"input": x.shape, "weight": validate.shape("weight_shape", options[5], range(3, 6))}
    problem = _gradient_problem("weight_shape", direction="backward_weight", **shapes, **_shared_fields(options, x, dy))
    return ProblemRoute(OPERATOR, problem, ("dy", "x", "out"), tensors)
