"""Max pooling in three dimensions. Only the PyTorch drop-in poses it."""

from typing import ClassVar

from autotuned.operators.max_pool.problem import MaxPoolProblem


class MaxPool3dProblem(MaxPoolProblem):
    group: ClassVar[str] = "aten::max_pool3d"
    rank: ClassVar[int] = 3
