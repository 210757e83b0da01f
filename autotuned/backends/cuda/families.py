"""Who offers kernels on an NVIDIA GPU."""

import contextlib
from typing import TYPE_CHECKING

from autotuned.backends.cublaslt.family import CublasLtFamily
from autotuned.backends.cuda.kernels.batch_norm.family import BatchNormFamily
from autotuned.backends.cuda.kernels.depthwise.family import DepthwiseFamily
from autotuned.backends.cuda.kernels.direct import DirectFamily
from autotuned.backends.cuda.kernels.finish import FinishFamily
from autotuned.backends.cuda.kernels.layer_norm import LayerNormFamily
from autotuned.backends.cuda.kernels.max_pool import MaxPoolFamily
from autotuned.backends.cuda.kernels.planar.family import PlanarFamily
from autotuned.backends.cuda.kernels.rearrange.family import RearrangeFamily
from autotuned.backends.cudnn.family import CudnnFamily
from autotuned.backends.plan import Family
from autotuned.errors import BackendError

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice


def cuda_families(device: "CudaDevice") -> list[Family]:
    families: list[Family] = [
        BatchNormFamily(device),
        CudnnFamily(device),
        DepthwiseFamily(device),
        PlanarFamily(device),
        MaxPoolFamily(device),
        LayerNormFamily(device),
        FinishFamily(device),
        RearrangeFamily(device),
        DirectFamily(device),
    ]
    with contextlib.suppress(BackendError):  # only matmul needs it, and then says so
        families.append(CublasLtFamily(device))
    return families
