"""ATen's upsampling, average pools and padding in one to three dimensions, and their backwards."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.base.layout import reads_as_channels_last
from autotuned.base.validate import per_axis
from autotuned.core.problem import Scalars
from autotuned.dropin.platform import Platform
from autotuned.dropin.probed import like, strided
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Given, Light, Translation
from autotuned.operators.resample.problem import ResampleProblem

# By method and the number of axes. PyTorch gives its pools in one dimension to those in two.
_NAMES = {
    **{("nearest", rank): f"upsample_nearest{rank}d" for rank in (1, 2, 3)},
    **{("linear", rank): f"upsample_{prefix}linear{rank}d" for rank, prefix in enumerate(("", "bi", "tri"), 1)},
    **{("average", rank): f"avg_pool{rank}d" for rank in (2, 3)},
    **{("adaptive", rank): f"_adaptive_avg_pool{rank}d" for rank in (2, 3)},
    **{("reflect", rank): f"reflection_pad{rank}d" for rank in (1, 2, 3)},
    **{("replicate", rank): f"replication_pad{rank}d" for rank in (1, 2, 3)},
}
_UPSAMPLING = ("nearest", "linear")


def kernels(platform: Platform) -> list[AtenKernel]:
    return [
        AtenKernel(name + suffix, functools.partial(_translate, *kind, way), light=Light(256 << 10), probes=True)
        for kind, name in _NAMES.items()
        for suffix, way in (("", "forward"), ("_backward", "backward"))
    ]


def _translate(
    method: str, rank: int, direction: str, settings: Settings, wanted: Tensor, given: Tensor, *rest: Any
) -> Translation:
    forward = direction == "forward"
    x, y = (given, wanted) if forward else (wanted, given)
    shape, strides, dtype = strided(wanted)
    # Our kernel would need a copy first, which the search does not count. PyTorch's gradients make one too.
    if forward and not torch.ops.aten.is_non_overlapping_and_dense(given):
        raise Declined("x is not dense")
    # What follows the sizes in a forward call, and the sizes or x in a backward one.
    options = rest[(method in _UPSAMPLING) + (not forward) :]
    problem = ResampleProblem(
        method=method,
        input=tuple(x.shape),
        sizes=tuple(y.shape[-rank:]),
        dtype=dtype,
        layout="NHWC" if reads_as_channels_last(shape, strides) or _has_one_pixel(wanted, given) else "NCHW",
        direction=direction,
        **_fields(method, x.shape[-rank:], y.shape[-rank:], options),
    )
    return like({"y" if forward else "dx": wanted}, problem, {problem.arguments[0]: Given(0)})


def _has_one_pixel(wanted: Tensor, given: Tensor) -> bool:
    """Then either layout gives PyTorch's result, and the input's needs no copy."""
    return wanted.shape[2:].numel() == 1 and bool(reads_as_channels_last(given.shape, given.stride()))


def _fields(method: str, sizes: Sequence[int], new_sizes: Sequence[int], options: Sequence[Any]) -> dict[str, Any]:
    rank = len(sizes)
    if method in _UPSAMPLING:
        align_corners = method == "linear" and options[0]
        scales = tuple(scale if scale and scale > 0 and not align_corners else 0.0 for scale in options[-rank:])
        # PyTorch's kernels copy in some of these cases, and differ in which.
        same = [size == new_size for size, new_size in zip(sizes, new_sizes, strict=True)]
        if all(same) or any(is_same and scale not in (0, 1) for is_same, scale in zip(same, scales, strict=True)):
            raise Declined("it changes no size, or has a scale for an axis whose size stays")
        return {"scales": scales if any(scales) else (), "align_corners": align_corners}
    if method == "average":
        window, stride, padding, _, counts_padding, divisor = options
        if divisor is not None:
            raise Declined("it has a divisor of its own")
        geometry = {"window": window, "stride": stride or window, "padding": padding}
        return {name: per_axis(name, value, rank, 0) for name, value in geometry.items()} | {
            "counts_padding": counts_padding
        }
    if method == "adaptive":
        return {}
    if min(options[0]) < 0:
        raise Declined("it crops")
    return {"padding": tuple(reversed(options[0][::2]))}


def stock_call(problem: ResampleProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    method, rank = problem.method, len(problem.sizes)
    name, sizes = _NAMES[method, rank], list(zip(problem.input[-rank:], problem.sizes, strict=True))
    options: list[Any] = []
    if method in _UPSAMPLING:
        options = [problem.align_corners] * (method == "linear") + [scale or None for scale in problem.scales]
    elif method == "average":
        axes = zip(sizes, problem.window, problem.stride, problem.padding, strict=True)
        rounds_up = any((size + 2 * pad - window) // stride + 1 < new for (size, new), window, stride, pad in axes)
        options = [problem.window, problem.stride, problem.padding, rounds_up, problem.counts_padding, None]
    elif method != "adaptive":
        last_first = zip(sizes[::-1], problem.padding[::-1], strict=True)
        options = [[side for (size, new), before in last_first for side in (before, new - size - before)]]
    if problem.direction == "forward":
        return name, tensors["x"], *[problem.sizes] * (method in (*_UPSAMPLING, "adaptive")), *options
    # A gradient's kernel looks only at the shape and strides of x.
    described = (problem.sizes, problem.input) if method in _UPSAMPLING else (tensors["dx"],)
    return f"{name}_backward", tensors["dy"], *described, *options
