"""Convolution in all three directions, with the forward pass's epilogue as post-ops."""

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory
from autotuned.base.layout import Shape
from autotuned.core.epilogue import BIAS, FIRST, OUT, SCALE, SECOND, SIDE_INPUT, SIDE_SCALE, Epilogue, Finish
from autotuned.core.sequence import Place
from autotuned.devices.cpu.onednn import abi
from autotuned.devices.cpu.onednn.epilogue import FinishOperation, add_ceiling, append_activation
from autotuned.devices.cpu.onednn.operation import ANY, OTHER, OWN, Operation
from autotuned.devices.cpu.onednn.program import DATA_TYPES, Program, Tensor, dense
from autotuned.operators.conv.convolution import Convolution

# oneDNN's names for FIRST, SECOND and OUT.
_ARGUMENTS = {
    "forward": (abi.DNNL_ARG_SRC, abi.DNNL_ARG_WEIGHTS, abi.DNNL_ARG_DST),
    "backward_data": (abi.DNNL_ARG_DIFF_DST, abi.DNNL_ARG_WEIGHTS, abi.DNNL_ARG_DIFF_SRC),
    "backward_weight": (abi.DNNL_ARG_DIFF_DST, abi.DNNL_ARG_SRC, abi.DNNL_ARG_DIFF_WEIGHTS),
}


def _has_idle_taps(conv: Convolution) -> bool:
    """Whether some tap of the filter meets nothing but padding."""
    axes = zip(conv.x[2:], conv.w[2:], conv.y[2:], conv.stride, conv.padding, conv.dilation, strict=True)
    for size, taps, positions, stride, before, dilation in axes:
        for start in range(-before, taps * dilation - before, dilation):
            first_inside = max(start, start % stride)
            if first_inside >= min(size, start + positions * stride):
                return True
    return False


class ConvolutionOperation(Operation):
    """The scales ride on reorders, which take them at run time: the weights', and the side input's into the output."""

    def __init__(self, conv: Convolution) -> None:
        self.layouts = (OWN, ANY, OTHER) if conv.channels_last else (ANY, OWN, OTHER)
        self.arguments = _ARGUMENTS[conv.direction]
        # With unusual filters, some of these kernels get taps wrong or leave them unwritten, by no rule that we know.
        self.suspect = conv.direction == "backward_weight" and (conv.rank == 3 or conv.dtype == "bfloat16")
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
        self._finish = None
        if conv.epilogue != self._fused:
            self._finish = FinishOperation(Finish(conv.x, conv.dtype, conv.channels_last, conv.epilogue))
        skips_a_stride = any(after <= -stride for after, stride in zip(conv.padding_after, conv.stride, strict=True))
        weights_may_overflow = self._fused.scaled and conv.dtype == "float16"
        leaves_taps_unwritten = (
            conv.direction == "backward_weight" and conv.dtype == "bfloat16" and _has_idle_taps(conv)
        )
        if (
            skips_a_stride
            or weights_may_overflow
            or leaves_taps_unwritten
            or (self._fused.activation == "relu6" and conv.dtype != "float32")
            or (self._finish and not self._finish.layouts)
        ):
            self.layouts = ()

    def kernel(self, layout: str, slope: float) -> Kernel | None:
        conv, attributes = self._conv, Attributes()
        if self._fused.side_input:
            attributes.append_sum()
        append_activation(attributes, self._fused.activation, slope)
        return native.convolution(
            conv.direction,
            self._activations(conv.x, layout),
            Memory(self._weight_shape, DATA_TYPES[conv.dtype]),
            dense(conv.w[:1], conv.dtype) if self._fused.bias else None,
            self._activations(conv.y, layout),
            (conv.stride, [step - 1 for step in conv.dilation], conv.padding, conv.padding_after),
            attributes,
        )

    def assemble(self, program: Program, kernel: Kernel, slope: float) -> None:
        tensors, (first, second, result) = self._tensors, self.arguments
        out = program.staging(tensors[OUT], kernel.memory(result))
        places = {
            first: program.read(tensors[FIRST], kernel.memory(first)),
            second: program.read(tensors[SECOND], kernel.memory(second), SCALE if self._fused.scaled else None),
            result: out.place,
        }
        if self._fused.bias:
            places[abi.DNNL_ARG_BIAS] = Place(BIAS)
        if self._fused.side_input:
            program.move(Tensor(Place(SIDE_INPUT), tensors[OUT].memory), out, SIDE_SCALE)
        program.call(kernel, places)
        add_ceiling(program, self._fused, out)
        if self._finish:
            self._finish.apply(program, self._finish.kernel_on(out.memory, slope), out)
        program.move(out, tensors[OUT])

    def _activations(self, shape: Shape, layout: str) -> Memory:
        if layout == ANY:
            return Memory(shape, DATA_TYPES[self._conv.dtype])
        return dense(shape, self._conv.dtype, self._conv.channels_last == (layout == OWN))
