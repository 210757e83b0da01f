"""Who offers kernels on an NVIDIA GPU."""

from typing import TYPE_CHECKING

from autotuned.backends.cuda.kernels.batch_norm.family import BatchNormFamily
from autotuned.backends.cuda.kernels.depthwise.family import DepthwiseFamily
from autotuned.backends.cuda.kernels.direct import DirectFamily
from autotuned.backends.cuda.kernels.finish import FinishFamily
from autotuned.backends.cudnn.family import CudnnFamily
from autotuned.backends.plan import Family

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice


def cuda_families(device: "CudaDevice") -> list[Family]:
    return [
        BatchNormFamily(device),
        CudnnFamily(device),
        DepthwiseFamily(device),
        FinishFamily(device),
        DirectFamily(device),
    ]
