"""The families that run chains on NVIDIA GPUs."""

from autotuned.core.families import Families
from autotuned.devices.cuda.device import CudaDevice
from autotuned.operators.chain.lines import LinesFamily
from autotuned.operators.chain.rows import RowsFamily


def families(device: CudaDevice) -> Families:
    return [LinesFamily(device), RowsFamily(device)]
