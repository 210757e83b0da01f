"""The convolutions and batch norms of one training step of torchvision's models, on images of 224x224."""

from collections.abc import Callable

from autotuned.base.layout import Shape
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.workloads.convolutions import convolutions
from autotuned.workloads.workload import Workload

_IMAGE = (3, 224, 224)


def _layer(
    workload: Workload, name: str, x: Shape, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> Shape:
    """Add a convolution and the batch norm after it; returns their output's shape."""
    directions = ("forward", "backward_weight") if x[1:] == _IMAGE else DIRECTIONS  # images need no gradient
    problems = convolutions(
        x, channels, (kernel, kernel), directions=directions, stride=stride, padding=kernel // 2, groups=groups
    )
    y = problems[0].output
    norms = [BatchNormProblem(input=y, direction=direction, training=True) for direction in ("forward", "backward")]
    workload.add([*problems, *norms], name)
    return y


def _resnet50(workload: Workload, batch: int) -> None:
    x = _layer(workload, "stem", (batch, *_IMAGE), 64, kernel=7, stride=2)
    x = (*x[:2], x[2] // 2, x[3] // 2)  # max pooling
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = _layer(workload, f"{name}.conv1", x, width)
            y = _layer(workload, f"{name}.conv2", y, width, kernel=3, stride=stride)
            y = _layer(workload, f"{name}.conv3", y, 4 * width)
            if block == 0:
                _layer(workload, f"{name}.downsample", x, 4 * width, stride=stride)
            x = y


def _mobilenet_v2(workload: Workload, batch: int) -> None:
    x = _layer(workload, "stem", (batch, *_IMAGE), 32, kernel=3, stride=2)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for stage, (expansion, channels, blocks, stride) in enumerate(stages, 1):
        for block in range(blocks):
            name = f"stage{stage}.{block}"
            if expansion > 1:
                x = _layer(workload, f"{name}.expand", x, expansion * x[1])
            x = _layer(workload, f"{name}.depthwise", x, x[1], kernel=3, stride=1 if block else stride, groups=x[1])
            x = _layer(workload, f"{name}.project", x, channels)
    _layer(workload, "head", x, 1280)


MODELS: dict[str, Callable[[Workload, int], None]] = {"resnet50": _resnet50, "mobilenet_v2": _mobilenet_v2}
