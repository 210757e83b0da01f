"""Where a training step's device time goes, with each operator's floor."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tools.timing import copy_bytes_per_us, flops_per_us

_UNREAD_ARGUMENT = {"copy_": 0, "fill_": 0, "zero_": 0, "max_pool2d_with_indices_backward": 1}


def _flops(operator: str, arguments: tuple[Any, ...], result: Any) -> int:
    if operator == "convolution":
        return int(2 * result.numel() * arguments[1].shape[1:].numel())
    if operator == "convolution_backward":
        return int(2 * arguments[0].numel() * arguments[2].shape[1:].numel() * sum(arguments[-1][:2]))
    return int(2 * result.numel() * arguments[-1].shape[0]) if operator in ("mm", "addmm") else 0


def _nbytes(tensors: Any) -> int:
    dense = (leaf for leaf in tree_leaves(tensors) if isinstance(leaf, torch.Tensor))
    return sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in dense)  # a broadcast has less


class _Floors(TorchDispatchMode):
    def __init__(self, dtype: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.us = defaultdict[str, float](float)
        self._bytes_per_us, self._flops_per_us = copy_bytes_per_us(), flops_per_us(dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        operator = func.overloadpacket.__name__
        with torch.profiler.record_function(operator):
            result = func(*args, **kwargs or {})
        read = [argument for index, argument in enumerate(args) if index != _UNREAD_ARGUMENT.get(operator)]
        self.us[operator] += max(
            _nbytes([read, result]) / self._bytes_per_us, _flops(operator, args, result) / self._flops_per_us
        )
        return result


def operator_ms(step: Callable[[], None], dtype: str) -> dict[str, tuple[float, float]]:
    """The device time and the floor of each operator that launches anything, the furthest above its floor first."""
    floors = _Floors(dtype)
    with torch.profiler.profile() as profile, floors:
        step()
        torch.cuda.synchronize()
    rows = [
        (event.key, (event.device_time_total / 1e3, floors.us[event.key] / 1e3))
        for event in profile.key_averages()
        if event.key in floors.us and event.device_type.name == "CPU" and event.device_time_total
    ]
    return dict(sorted(rows, key=lambda row: row[1][1] - row[1][0]))
