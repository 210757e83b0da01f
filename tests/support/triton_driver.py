"""Stands in for a GPU under Triton's real compiler. Kernels are compiled and loaded, and their launches do nothing."""

from types import SimpleNamespace

import torch.utils._triton
import triton
from triton.backends.compiler import GPUTarget

from autotuned.devices.registry import get_device
from autotuned.triton_tuning import internals


def stand_in():
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 227 << 10},
        load_binary=lambda *_: (1, 1, 32, 0, 1024),  # module, function, registers, spills, threads in a block
        unload_module=lambda module: None,
    )
    driver = SimpleNamespace(
        utils=utils,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=lambda source, metadata: lambda *_: None,
    )
    triton.runtime.driver.set_active(driver)
    torch.utils._triton.has_triton = lambda: True
    internals.get_device = lambda name: get_device({"cuda:0": "cpu"}[name])
