"""An epilogue as one pass of oneDNN's binary kernel, for where it can't be part of the convolution."""

import math
from collections.abc import Sequence

import numpy as np

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.device import host_array
from autotuned.core.epilogue import BIAS, OUT, SCALE, SIDE_INPUT, SIDE_SCALE, Epilogue, Finish
from autotuned.core.plan import Artifacts
from autotuned.core.problem import Scalars
from autotuned.core.sequence import Place
from autotuned.devices.cpu.onednn import abi
from autotuned.devices.cpu.onednn.operation import Operation
from autotuned.devices.cpu.onednn.program import Program, Tensor, dense

_FIRST_POST_OP_OPERAND = abi.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE | abi.DNNL_ARG_SRC_1


def append_activation(attributes: Attributes, activation: str | None, slope: float) -> None:
    """oneDNN's own ReLU and clip turn a NaN into 0. An ELU whose negative side is scaled to -0 does not.

    `add_ceiling` does the rest of a ReLU6.
    """
    if activation in ("relu", "relu6"):
        attributes.append_eltwise(abi.dnnl_eltwise_elu, 0.0, 0.0)
        attributes.append_eltwise(abi.dnnl_eltwise_abs, 0.0, 0.0)
    elif activation == "leaky_relu":
        attributes.append_eltwise(abi.dnnl_eltwise_relu if slope else abi.dnnl_eltwise_elu, slope, 0.0)
    elif activation == "elu":
        attributes.append_eltwise(abi.dnnl_eltwise_elu, 1.0, 0.0)


class _Ceiling:
    workspace = 0

    def __init__(self, nbytes: int) -> None:
        self._size = nbytes // ITEMSIZE["float32"]

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        values = host_array(pointers[0], "float32", (self._size,), (1,))
        np.minimum(values, 6, out=values)

    def artifacts(self) -> Artifacts:
        return {}


def add_ceiling(program: Program, epilogue: Epilogue, out: Tensor) -> None:
    """It takes float32, so a 16-bit ReLU6 runs widened."""
    if epilogue.activation == "relu6":
        program.add(_Ceiling(out.memory.nbytes), out.place)


class FinishOperation(Operation):
    """The kernel's second operand is the side input, else the bias, else the scale."""

    def __init__(self, finish: Finish) -> None:
        self._epilogue = epilogue = finish.epilogue
        _, channels, *spatial = finish.shape
        self._data = dense(finish.shape, finish.dtype, finish.channels_last)
        self._bias = dense((1, channels, *[1] * len(spatial)), finish.dtype)
        self._scalar = dense((1,) * len(finish.shape), "float32")
        # With one position in an image, oneDNN 3.2 gives a post-op the wrong channel's bias.
        wrong_bias = epilogue.side_input and epilogue.bias and math.prod(spatial) == 1
        if wrong_bias or (epilogue.activation == "relu6" and finish.dtype != "float32"):
            self.layouts = ()

    def kernel(self, layout: str, slope: float) -> Kernel | None:
        return self.kernel_on(self._data, slope)

    def assemble(self, program: Program, kernel: Kernel, slope: float) -> None:
        self.apply(program, kernel, Tensor(Place(OUT), self._data))

    def kernel_on(self, data: Memory, slope: float) -> Kernel | None:
        epilogue, attributes = self._epilogue, Attributes()
        if epilogue.side_input:
            attributes.scale(abi.DNNL_ARG_SRC_1)
            if epilogue.bias:
                attributes.append_binary(abi.dnnl_binary_add, self._bias)
        append_activation(attributes, epilogue.activation, slope)
        if not (epilogue.side_input or epilogue.bias):
            return native.binary(abi.dnnl_binary_mul, data, self._scalar, attributes)
        if epilogue.scaled:
            attributes.scale(abi.DNNL_ARG_SRC)
        return native.binary(abi.dnnl_binary_add, data, data if epilogue.side_input else self._bias, attributes)

    def apply(self, program: Program, kernel: Kernel | None, out: Tensor) -> None:
        epilogue = self._epilogue
        places, scalars = {abi.DNNL_ARG_SRC: out.place, abi.DNNL_ARG_DST: out.place}, {}
        if epilogue.side_input:
            places[abi.DNNL_ARG_SRC_1] = program.read(Tensor(Place(SIDE_INPUT), self._data), out.memory)
            scalars[abi.DNNL_ARG_ATTR_SCALES | abi.DNNL_ARG_SRC_1] = SIDE_SCALE
        if epilogue.bias:
            places[_FIRST_POST_OP_OPERAND if epilogue.side_input else abi.DNNL_ARG_SRC_1] = Place(BIAS)
        if abi.DNNL_ARG_SRC_1 not in places:
            scalars[abi.DNNL_ARG_SRC_1] = SCALE
        elif epilogue.scaled:
            scalars[abi.DNNL_ARG_ATTR_SCALES | abi.DNNL_ARG_SRC] = SCALE
        program.call(kernel, places, scalars)
        add_ceiling(program, epilogue, out)
