"""A convolution and its epilogue as a cuDNN graph."""

from collections.abc import Sequence

from autotuned._native.cudnn import Descriptor
from autotuned.core.epilogue import BIAS, FIRST, LEAKY_SLOPE, OUT, SCALE, SECOND, SIDE_INPUT, SIDE_SCALE
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.graph import Graph, data_type
from autotuned.devices.cuda.cudnn.session import Attribute, Session, integers
from autotuned.operators.conv.convolution import Convolution

# The operation; its alpha, beta and convolution attributes; and those of FIRST, SECOND and OUT.
_OPERATIONS = {
    "forward": (
        abi.CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
    ),
    "backward_data": (
        abi.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
    ),
    "backward_weight": (
        abi.CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
        abi.CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
    ),
}


def conv_graph(session: Session, conv: Convolution) -> Graph:
    graph = Graph(session, conv.dtype, conv.channels_last)

    # cuDNN has no 1D convolutions, so those get a height of 1.
    def lifted(axes: Sequence[int], neutral: int) -> Attribute:
        return integers(*([neutral, *axes] if conv.rank == 1 else axes))

    shapes = [(*operand.shape[:2], *lifted(operand.shape[2:], 1)[1]) for operand in conv.operands[: OUT + 1] if operand]
    geometry = session.make(
        abi.CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {
            abi.CUDNN_ATTR_CONVOLUTION_COMP_TYPE: data_type(graph.wide),
            abi.CUDNN_ATTR_CONVOLUTION_CONV_MODE: (abi.CUDNN_TYPE_CONVOLUTION_MODE, [abi.CUDNN_CROSS_CORRELATION]),
            abi.CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS: integers(max(conv.rank, 2)),
            abi.CUDNN_ATTR_CONVOLUTION_DILATIONS: lifted(conv.dilation, 1),
            abi.CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES: lifted(conv.stride, 1),
            abi.CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS: lifted(conv.padding, 0),
            abi.CUDNN_ATTR_CONVOLUTION_POST_PADDINGS: lifted(conv.padding_after, 0),
        },
    )
    first, second, out = (graph.operand(slot, shapes[slot], conv.dtype) for slot in (FIRST, SECOND, OUT))
    result = graph.intermediate(shapes[OUT]) if conv.epilogue else out
    kind, alpha, beta, *names = _OPERATIONS[conv.direction]
    real = abi.CUDNN_TYPE_DOUBLE if conv.dtype == "float64" else abi.CUDNN_TYPE_FLOAT
    tensors = dict(zip(names, (geometry, first, second, result), strict=True))
    graph.add(kind, tensors, {alpha: (real, [1.0]), beta: (real, [0.0])})
    if conv.epilogue:
        _add_epilogue(graph, conv, shapes[OUT], result, out)
    return graph


def _add_epilogue(graph: Graph, conv: Convolution, shape: Sequence[int], value: Descriptor, out: Descriptor) -> None:
    def apply(mode: int, x: Descriptor, b: Descriptor | None, last: bool = False, ceiling: float = 0) -> Descriptor:
        attributes: dict[int, Attribute] = {
            abi.CUDNN_ATTR_POINTWISE_MODE: (abi.CUDNN_TYPE_POINTWISE_MODE, [mode]),
            abi.CUDNN_ATTR_POINTWISE_MATH_PREC: data_type(graph.wide),
            abi.CUDNN_ATTR_POINTWISE_NAN_PROPAGATION: (abi.CUDNN_TYPE_NAN_PROPOGATION, [abi.CUDNN_PROPAGATE_NAN]),
        }
        if ceiling:
            attributes[abi.CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP] = (abi.CUDNN_TYPE_DOUBLE, [ceiling])
        y = out if last else graph.intermediate(shape)
        tensors = {
            abi.CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR: graph.session.make(
                abi.CUDNN_BACKEND_POINTWISE_DESCRIPTOR, attributes
            ),
            abi.CUDNN_ATTR_OPERATION_POINTWISE_XDESC: x,
            abi.CUDNN_ATTR_OPERATION_POINTWISE_YDESC: y,
        }
        if b:
            tensors[abi.CUDNN_ATTR_OPERATION_POINTWISE_BDESC] = b
        graph.add(abi.CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, tensors, {})
        return y

    epilogue, ndim = conv.epilogue, len(shape)
    steps = []
    if epilogue.scaled:
        steps.append((abi.CUDNN_POINTWISE_MUL, graph.scalar(SCALE, ndim)))
    if epilogue.side_input:
        side_input = graph.operand(SIDE_INPUT, shape, conv.dtype)
        steps.append(
            (abi.CUDNN_POINTWISE_ADD, apply(abi.CUDNN_POINTWISE_MUL, side_input, graph.scalar(SIDE_SCALE, ndim)))
        )
    if epilogue.bias:
        steps.append((abi.CUDNN_POINTWISE_ADD, graph.operand(BIAS, (1, shape[1], *[1] * (ndim - 2)), conv.dtype)))
    for index, (mode, operand) in enumerate(steps, 1):
        value = apply(mode, value, operand, last=index == len(steps) and not epilogue.activation)

    if epilogue.activation == "leaky_relu":
        # ReLU's own slope would be compiled into the plan, while ours is a run-time scalar.
        positive = apply(abi.CUDNN_POINTWISE_RELU_FWD, value, None)
        negative = apply(abi.CUDNN_POINTWISE_SUB, value, positive)
        sloped = apply(abi.CUDNN_POINTWISE_MUL, negative, graph.scalar(LEAKY_SLOPE, ndim))
        apply(abi.CUDNN_POINTWISE_ADD, positive, sloped, last=True)
    elif epilogue.activation:
        mode = abi.CUDNN_POINTWISE_ELU_FWD if epilogue.activation == "elu" else abi.CUDNN_POINTWISE_RELU_FWD
        apply(mode, value, None, last=True, ceiling=6 if epilogue.activation == "relu6" else 0)
