"""The hook's description of a pending convolution and the chain that follows it, as a problem."""

import itertools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from autotuned.base.layout import dense_strides, names_channels_last, same_memory
from autotuned.core.problem import Scalars
from autotuned.dropin.links import Link, Role
from autotuned.dropin.platform import CPU, GPU, Platform
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import CONV_PLANNER, AtenKernel, Declined, Light, Part, Stages, Translation
from autotuned.operators.chain import unfused
from autotuned.operators.chain.aten import described_chain
from autotuned.operators.chain.problem import LARGE_BYTES
from autotuned.operators.conv_chain.problem import ConvChainProblem

# These candidates make a pass of their own after the convolution, as the chain does when it is left alone.
_NO_GAIN = ("unfused",)


def kernels(platform: Platform) -> list[AtenKernel]:
    links = {"convolution": Link(Role.CONVOLVES)}
    return [AtenKernel(CONV_PLANNER, _translate, light=Light(LARGE_BYTES), links=links)]


def _translate(settings: Settings, token: Tensor, description: Sequence[int]) -> Translation:
    """hook/convolution.h writes its length and the convolution's part, and the chain's part follows."""
    length, groups, filter_bias = description[:3]
    chain, words = described_chain(description[length:]), iter(description[3:length])
    rank = len(chain.input)
    if length != 3 + 4 * rank + 3 * (rank - 2):
        raise Declined("one number stands for several axes")
    x, x_strides, filters, filter_strides, stride, padding, dilation = (
        tuple(itertools.islice(words, count)) for count in [rank] * 4 + [rank - 2] * 3
    )
    for shape, strides in ((x, x_strides), (filters, filter_strides)):
        if not same_memory(shape, strides, dense_strides(shape, names_channels_last(chain.layout))):
            raise Declined("the convolution's tensors differ in their layouts")
    fields: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    fields |= {name: getattr(chain, name) for name in ("dtype", "layout", "adds", "activation")}
    problem = ConvChainProblem(input=x, filters=filters, filter_bias=bool(filter_bias), affine=chain.weight, **fields)
    if problem.chain != chain:
        raise Declined("no epilogue can do what its chain does")
    return Translation([Part(problem, {})], [Stages(_NO_GAIN)])


def stock_call(problem: ConvChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> tuple[Any, ...]:
    convolve, chained = (GPU if tensors["x"].is_cuda else CPU).stock("convolution"), tensors | {"x": tensors["y"]}
    rest = unfused.sequence(problem.chain, chained, (0.0, scalars[3], scalars[2]))
    geometry = problem.stride, problem.padding, problem.dilation, False, problem.folded.output_padding, problem.groups

    def run() -> Any:
        chained["x"] = convolve(tensors["x"], tensors["filters"], tensors.get("filter_bias"), *geometry)
        return rest()

    return (run,)
