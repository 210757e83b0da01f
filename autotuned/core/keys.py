"""The key under which this process files a problem."""

from autotuned.base import settings
from autotuned.cache.key import Key
from autotuned.core.device import Device
from autotuned.core.operator import Operator
from autotuned.core.problem import Problem


def key_for(operator: Operator, problem: Problem, device: Device, deterministic: bool = False) -> Key:
    """`deterministic` is PyTorch's own setting, which adds to ours."""
    fields = problem.stored_fields()
    if device.name == "cpu" and "allow_tf32" in fields:
        fields["allow_tf32"] = type(problem).__dataclass_fields__["allow_tf32"].default  # a CPU has no TF32
    deterministic = deterministic or settings.get("FLAGS_cudnn_deterministic")
    return Key(problem.group, fields, device.model, operator.library(device), deterministic, device.alignment)
