"""Our depthwise kernels as candidates."""

import ctypes
from typing import TYPE_CHECKING

from autotuned.backends.cuda.kernels.depthwise import pixels, planes
from autotuned.backends.cuda.kernels.depthwise.sweep import KERNEL, WARP, Config, Sweep
from autotuned.backends.cuda.modules import KernelPlan, constant, pointer, workspace_at
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError
from autotuned.ops.convolution import BIAS, FIRST, OUT, SECOND
from autotuned.ops.layout import ceil_div

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_PARTS_A_THREAD = 8


class DepthwiseFamily(Family):
    name = "depthwise.v1"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        if not (sweep := Sweep.of(task.computation)):
            return []
        configs = (pixels.configs if sweep.conv.channels_last else planes.configs)(sweep, self._device.processors)
        return [
            Candidate(str(config), compiles=not self._device.modules.is_loaded(sweep.source(config)))
            for config in dict.fromkeys(configs)
        ]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        sweep, config = Sweep.of(task.computation), Config.parse(detail)
        if not sweep or not sweep.allows(config):
            raise BackendError(f"the depthwise kernel {detail} can't compute this problem")
        module = self._device.modules.load(sweep.source(config), artifacts)
        lay_out = pixels.launch if sweep.conv.channels_last else planes.launch
        launch = lay_out(sweep, config, module, self._device.processors)
        results = [workspace_at()] if sweep.is_weight_gradient else [pointer(OUT), pointer(BIAS)]
        arguments = [pointer(FIRST), pointer(SECOND), *results, sweep.geometry(config), launch.tiling]
        main = module.launch(KERNEL, launch.grid, [launch.threads], arguments, launch.shared_bytes)
        if not sweep.is_weight_gradient:
            return KernelPlan(module, [main])
        size = sweep.channels * sweep.taps
        add_parts = module.launch(
            "depthwise_add_parts",
            [ceil_div(size, WARP)],
            [WARP, min(ceil_div(launch.parts, _PARTS_A_THREAD), WARP)],
            [workspace_at(), pointer(OUT), constant(ctypes.c_int(launch.parts)), constant(ctypes.c_int(size))],
        )
        return KernelPlan(module, [main, add_parts], workspace=4 * launch.parts * size)
