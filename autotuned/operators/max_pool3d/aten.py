"""aten::max_pool3d_with_indices and its backward."""

from autotuned.dropin.platform import Platform
from autotuned.dropin.translation import AtenKernel, Light
from autotuned.operators.max_pool.aten import kernels_for, stock_call
from autotuned.operators.max_pool3d.problem import MaxPool3dProblem

__all__ = ["kernels", "stock_call"]


def kernels(platform: Platform) -> list[AtenKernel]:
    return kernels_for(MaxPool3dProblem, Light(least_bytes=256 << 10))
