"""Who offers convolutions on an NVIDIA GPU."""

from autotuned.core.families import Families
from autotuned.devices.cuda.device import CudaDevice
from autotuned.operators.conv.cudnn import CudnnConvolution
from autotuned.operators.conv.depthwise.family import DepthwiseFamily
from autotuned.operators.conv.direct import DirectFamily, NoticeFamily, RepairFamily
from autotuned.operators.conv.planar.family import PlanarFamily
from autotuned.operators.conv.rewrites.offered import with_rewrites


def families(device: CudaDevice) -> Families:
    own = [CudnnConvolution(device), DepthwiseFamily(device), PlanarFamily(device), DirectFamily(device)]
    return with_rewrites([*own, NoticeFamily(device), RepairFamily(device)], device)
