"""The layer norm kernels, compiled without the mean."""

from autotuned.core.families import Families
from autotuned.devices.cuda.device import CudaDevice
from autotuned.operators.layer_norm.cuda import LayerNormFamily
from autotuned.operators.rms_norm.problem import RmsNormProblem


class RmsNormFamily(LayerNormFamily):
    name = "rms_norm.v1"
    kind = RmsNormProblem


def families(device: CudaDevice) -> Families:
    return [RmsNormFamily(device)]
