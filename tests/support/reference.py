"""Whole-tensor results in float64, written from the definitions and sharing no code with the package."""

import numpy as np


def _windows(conv):
    """The shape of x with zeros around it, x's place in that, and for each tap the positions that it reads."""
    axes = list(zip(conv.x[2:], conv.w[2:], conv.y[2:], conv.stride, conv.padding, conv.dilation, strict=True))
    padded = [before + size + count * stride + taps * step for size, taps, count, stride, before, step in axes]
    inside = [slice(before, before + size) for size, _, _, _, before, _ in axes]
    windows = {
        tap: [
            slice(r * step, r * step + count * stride, stride)
            for r, (_, _, count, stride, _, step) in zip(tap, axes, strict=True)
        ]
        for tap in np.ndindex(*conv.w[2:])
    }
    return padded, inside, windows


def convolution(conv, first, second):
    """y from (x, w), dx from (dy, w) or dw from (dy, x), as `conv.direction` says, without the epilogue."""
    padded, inside, windows = _windows(conv)
    batch, groups = conv.x[0], conv.groups
    x = np.zeros((*conv.x[:2], *padded))
    y, w = np.zeros(conv.y), np.zeros(conv.w)
    given = {"forward": (x[..., *inside], w), "backward_data": (y, w), "backward_weight": (y, x[..., *inside])}
    given[conv.direction][0][...], given[conv.direction][1][...] = first, second
    ys = y.reshape(batch, groups, conv.y[1] // groups, -1)
    for tap, window in windows.items():
        x_tap, w_tap = x[..., *window], w[..., *tap]
        xs, ws = x_tap.reshape(batch, groups, conv.w[1], -1), w_tap.reshape(groups, -1, conv.w[1])
        if conv.direction == "forward":
            ys += ws @ xs
        elif conv.direction == "backward_data":
            x_tap += (ws.swapaxes(1, 2) @ ys).reshape(x_tap.shape)
        else:
            w_tap += (ys @ xs.swapaxes(2, 3)).sum(0).reshape(w_tap.shape)
    return {"forward": y, "backward_data": x[..., *inside], "backward_weight": w}[conv.direction]


def _per_channel(vector, like):
    return np.asarray(vector, np.float64).reshape(-1, *[1] * (like.ndim - 2))


def epilogue(values, bias=None, side_input=None, activation=None, scale=1.0, side_scale=1.0, leaky_slope=0.01):
    values = scale * values
    if side_input is not None:
        values = values + side_scale * side_input
    if bias is not None:
        values = values + _per_channel(bias, values)
    positive, negative = np.maximum(values, 0), np.minimum(values, 0)
    return {
        None: values,
        "relu": positive,
        "relu6": np.minimum(positive, 6),
        "leaky_relu": positive + leaky_slope * negative,
        "elu": positive + np.exp(negative) - 1,
    }[activation]


def batch_norm(x, running_mean=None, running_var=None, weight=None, bias=None, *, training, momentum=0.1, eps=1e-5):
    """y, mean and inv_std by name, and the new running statistics where they change."""
    axes = (0, *range(2, x.ndim))
    mean, variance = (x.mean(axes), x.var(axes)) if training else (running_mean, running_var)
    inv_std = (variance + eps) ** -0.5
    y = (x - _per_channel(mean, x)) * _per_channel(inv_std * (1 if weight is None else weight), x)
    results = {"y": y + _per_channel(0 if bias is None else bias, x), "mean": mean, "inv_std": inv_std}
    if training and running_mean is not None:
        results["running_mean"] = running_mean + momentum * (mean - running_mean)
        results["running_var"] = running_var + momentum * (x.var(axes, ddof=1) - running_var)
    return results


def batch_norm_backward(dy, x, mean, inv_std, weight=None, *, training):
    """dx, dweight and dbias by name."""
    axes = (0, *range(2, x.ndim))
    normalized = (x - _per_channel(mean, x)) * _per_channel(inv_std, x)
    dx = dy
    if training:
        dx = dy - dy.mean(axes, keepdims=True) - normalized * (dy * normalized).mean(axes, keepdims=True)
    dx = dx * _per_channel(inv_std * (1 if weight is None else weight), x)
    return {"dx": dx, "dweight": (dy * normalized).sum(axes), "dbias": dy.sum(axes)}


def matmul(a, b, bias=None):
    return np.einsum("...mk,...kn->...mn", a, b) + (0 if bias is None else bias)
