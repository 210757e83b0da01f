"""An epilogue as one pass of oneDNN's binary kernel, for where it can't be part of the convolution."""

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned.backends.onednn import abi
from autotuned.backends.onednn.operation import OWN, Operation, Route
from autotuned.backends.onednn.program import Program, Tensor, dense
from autotuned.backends.sequence import Place
from autotuned.ops.convolution import BIAS, OUT, SIDE_INPUT, Epilogue
from autotuned.ops.finish import Finish

SCALE, SIDE_SCALE, LEAKY_SLOPE = range(3)  # indices of the scalars
_FIRST_POST_OP_OPERAND = abi.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE | abi.DNNL_ARG_SRC_1


def slope_index(epilogue: Epilogue) -> int | None:
    return LEAKY_SLOPE if epilogue.activation == "leaky_relu" else None


def append_activation(attributes: Attributes, activation: str | None, leaky_slope: float) -> None:
    post_ops = {
        "relu": (abi.dnnl_eltwise_relu, 0.0, 0.0),
        "relu6": (abi.dnnl_eltwise_clip_v2, 0.0, 6.0),
        "leaky_relu": (abi.dnnl_eltwise_relu, leaky_slope, 0.0),
        "elu": (abi.dnnl_eltwise_elu, 1.0, 0.0),
    }
    if activation:
        attributes.append_eltwise(*post_ops[activation])


class FinishOperation(Operation):
    def __init__(self, finish: Finish) -> None:
        self.dtype, self.constant = finish.dtype, slope_index(finish.epilogue)
        self._finish, self._epilogue = finish, finish.epilogue
        self._data = dense(finish.shape, finish.dtype, finish.channels_last)

    def routes(self) -> list[Route]:
        return [Route(OWN, self.dtype)]

    def kernel(self, route: Route, constant: float) -> Kernel | None:
        return self.kernel_on(self._data, route.dtype, constant)

    def assemble(self, program: Program, kernel: Kernel, route: Route, constant: float) -> None:
        self.apply(program, kernel, Tensor(Place(OUT), self._data), route.dtype)

    def kernel_on(self, data: Memory, dtype: str, leaky_slope: float) -> Kernel | None:
        """The second operand is the side input, else the bias, else the scale."""
        epilogue, attributes = self._epilogue, Attributes()
        if epilogue.side_input:
            attributes.scale(abi.DNNL_ARG_SRC_1)
            if epilogue.bias:
                attributes.append_binary(abi.dnnl_binary_add, self._bias(dtype))
        append_activation(attributes, epilogue.activation, leaky_slope)
        if not (epilogue.side_input or epilogue.bias):
            return native.binary(
                abi.dnnl_binary_mul, data, dense((1,) * len(self._finish.shape), "float32"), attributes
            )
        if epilogue.scaled:
            attributes.scale(abi.DNNL_ARG_SRC)
        return native.binary(abi.dnnl_binary_add, data, data if epilogue.side_input else self._bias(dtype), attributes)

    def apply(self, program: Program, kernel: Kernel | None, out: Tensor, dtype: str) -> None:
        epilogue = self._epilogue
        places, scalars = {abi.DNNL_ARG_SRC: out.place, abi.DNNL_ARG_DST: out.place}, {}
        if epilogue.side_input:
            places[abi.DNNL_ARG_SRC_1] = program.read(Tensor(Place(SIDE_INPUT), self._data), out.memory)
            scalars[abi.DNNL_ARG_ATTR_SCALES | abi.DNNL_ARG_SRC_1] = SIDE_SCALE
        if epilogue.bias:
            bias = program.read(Tensor(Place(BIAS), self._bias(self.dtype)), self._bias(dtype))
            places[_FIRST_POST_OP_OPERAND if epilogue.side_input else abi.DNNL_ARG_SRC_1] = bias
        if abi.DNNL_ARG_SRC_1 not in places:
            scalars[abi.DNNL_ARG_SRC_1] = SCALE
        elif epilogue.scaled:
            scalars[abi.DNNL_ARG_ATTR_SCALES | abi.DNNL_ARG_SRC] = SCALE
        program.call(kernel, places, scalars)

    def _bias(self, dtype: str) -> Memory:
        shape = self._finish.shape
        return dense((1, shape[1], *[1] * (len(shape) - 2)), dtype)
