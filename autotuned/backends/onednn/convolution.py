"""Convolution in all three directions, with the forward pass's epilogue as post-ops."""

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned.backends.onednn import abi
from autotuned.backends.onednn.epilogue import SCALE, SIDE_SCALE, FinishOperation, append_activation, slope_index
from autotuned.backends.onednn.operation import ANY, OTHER, OWN, Operation, Route
from autotuned.backends.onednn.program import DATA_TYPES, Program, Tensor, dense
from autotuned.backends.sequence import Place
from autotuned.ops.convolution import BIAS, FIRST, OUT, SECOND, SIDE_INPUT, Convolution, Epilogue
from autotuned.ops.finish import Finish
from autotuned.ops.layout import Shape

# oneDNN's names for FIRST, SECOND and OUT.
_ARGUMENTS = {
    "forward": (abi.DNNL_ARG_SRC, abi.DNNL_ARG_WEIGHTS, abi.DNNL_ARG_DST),
    "backward_data": (abi.DNNL_ARG_DIFF_DST, abi.DNNL_ARG_WEIGHTS, abi.DNNL_ARG_DIFF_SRC),
    "backward_weight": (abi.DNNL_ARG_DIFF_DST, abi.DNNL_ARG_SRC, abi.DNNL_ARG_DIFF_WEIGHTS),
}


class ConvolutionOperation(Operation):
    """The scales ride on reorders, which take them at run time: the weights', and the side input's into the output."""

    def __init__(self, conv: Convolution) -> None:
        self.dtype, self.constant = conv.dtype, slope_index(conv.epilogue)
        self.layouts = (OWN, ANY, OTHER) if conv.channels_last else (ANY, OWN, OTHER)
        self.arguments = _ARGUMENTS[conv.direction]
        self._conv = conv
        self._fused = conv.epilogue if conv.direction == "forward" else Epilogue()
        self._weight_shape, strides = conv.w, conv.strides(conv.w)
        if conv.groups > 1:
            filters = conv.w[0] // conv.groups
            self._weight_shape, strides = (conv.groups, filters, *conv.w[1:]), (filters * strides[0], *strides)
        w = Memory(self._weight_shape, DATA_TYPES[conv.dtype], strides)
        x, y = (dense(shape, conv.dtype, conv.channels_last) for shape in (conv.x, conv.y))
        memories = {"forward": (x, w, y), "backward_data": (y, w, x), "backward_weight": (y, x, w)}[conv.direction]
        self._tensors = [Tensor(Place(slot), memory) for slot, memory in enumerate(memories)]

    def routes(self) -> list[Route]:
        # Scaled weights could leave the range of float16.
        return [route for route in super().routes() if route.dtype != "float16" or not self._fused.scaled]

    def kernel(self, route: Route, constant: float) -> Kernel | None:
        conv, attributes = self._conv, Attributes()
        if any(after <= -stride for after, stride in zip(conv.padding_after, conv.stride, strict=True)):
            return None
        if self._fused.side_input:
            attributes.append_sum()
        append_activation(attributes, self._fused.activation, constant)
        return native.convolution(
            conv.direction,
            self._activations(conv.x, route),
            Memory(self._weight_shape, DATA_TYPES[route.dtype]),
            dense(conv.w[:1], route.dtype) if self._fused.bias else None,
            self._activations(conv.y, route),
            (conv.stride, [step - 1 for step in conv.dilation], conv.padding, conv.padding_after),
            attributes,
        )

    def assemble(self, program: Program, kernel: Kernel, route: Route, constant: float) -> None:
        conv, tensors, (first, second, result) = self._conv, self._tensors, self.arguments
        out = program.staging(tensors[OUT], kernel.memory(result))
        places = {
            first: program.read(tensors[FIRST], kernel.memory(first)),
            second: program.read(tensors[SECOND], kernel.memory(second), SCALE if self._fused.scaled else None),
            result: out.place,
        }
        if self._fused.bias:
            bias = Tensor(Place(BIAS), dense(conv.w[:1], conv.dtype))
            places[abi.DNNL_ARG_BIAS] = program.read(bias, kernel.memory(abi.DNNL_ARG_BIAS))
        if self._fused.side_input:
            program.move(Tensor(Place(SIDE_INPUT), tensors[OUT].memory), out, SIDE_SCALE)
        program.call(kernel, places)
        if conv.epilogue != self._fused:
            finish = FinishOperation(Finish(conv.x, conv.dtype, conv.channels_last, conv.epilogue))
            finish.apply(program, finish.kernel_on(out.memory, route.dtype, constant), out, route.dtype)
        program.move(out, tensors[OUT])

    def _activations(self, shape: Shape, route: Route) -> Memory:
        if route.layout == ANY:
            return Memory(shape, DATA_TYPES[route.dtype])
        return dense(shape, route.dtype, self._conv.channels_last == (route.layout == OWN))
