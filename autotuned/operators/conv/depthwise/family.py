"""Our depthwise kernels as candidates."""

from autotuned.base.errors import BackendError
from autotuned.core.epilogue import BIAS, FIRST, OUT, SECOND
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.total import total_launch
from autotuned.devices.cuda.modules import KernelPlan, pointer, workspace_at
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.depthwise import pixels, planes
from autotuned.operators.conv.depthwise.sweep import KERNEL, Config, Sweep


class DepthwiseFamily(Family[Convolution]):
    name = "depthwise.v1"
    kind = Convolution

    def __init__(self, device: CudaDevice) -> None:
        self._device = device

    def _can_compute(self, conv: Convolution) -> bool:
        return Sweep.of(conv) is not None

    def candidates(self, task: Task[Convolution]) -> list[Candidate]:
        sweep = Sweep.of(task.computation)
        assert sweep
        configs = (pixels.configs if sweep.conv.channels_last else planes.configs)(sweep, self._device.processors)
        return [
            Candidate(str(config), compiles=not self._device.modules.is_loaded(sweep.source(config)))
            for config in dict.fromkeys(configs)
        ]

    def build(self, task: Task[Convolution], detail: str, artifacts: Artifacts) -> Plan:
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
        total = total_launch(module, [workspace_at(), pointer(OUT)], launch.parts, size, size)
        return KernelPlan(module, [main, total], workspace=4 * launch.parts * size)
