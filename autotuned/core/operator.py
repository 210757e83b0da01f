"""An operator's descriptor: all that the layers below the registry know of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from autotuned.base.errors import BackendError
from autotuned.core.device import Device
from autotuned.core.families import Families, serving
from autotuned.core.problem import Problem

_OWN_KERNELS = "own kernels"


@dataclass(frozen=True, eq=False)
class Operator:
    """The modules of its folder are imported when first needed, so that a CPU never loads what a GPU or PyTorch needs.

    `cpu.py`, `cuda.py` and `rocm.py` each have `families(device)`, in the order in which their heuristics are
    preferred. They also have `library(device)` if their candidates depend on another library than the device's own.
    `aten.py` says how PyTorch's calls map to the operator.
    """

    folder: str  # the package's name
    problem: type[Problem]  # which also gives the group and the caption
    platforms: Sequence[str]
    samples: Sequence[Problem]  # small and awkward, for the self-test and the conformance test
    benchmarks: Sequence[Problem]  # of the sizes that real models have, for the operator benchmark
    has_vendor: bool = True  # false where every candidate is ours or PyTorch's

    @property
    def group(self) -> str:
        return self.problem.group

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self.folder}.{name}")

    def families(self, device: Device) -> Families:
        """Raises BackendError, with the reason, if the device has no kernel at all for this operator."""
        if self not in device.families_by_operator:
            device.families_by_operator.setdefault(self, self._module_for(device).families(device))
        return device.families_by_operator[self]

    def families_for(self, problem: Problem, device: Device) -> Families:
        families = serving(self.families(device), problem.computation)
        return [] if any(each and each.dtype in device.missing_dtypes for each in problem.operands) else families

    def library(self, device: Device) -> str:
        """The library and version that the candidates depend on. Keys hold it, so an upgrade searches anew."""
        module = self._module_for(device)
        if not self.has_vendor:
            return _OWN_KERNELS  # their versions are in their families' names
        return str(module.library(device)) if hasattr(module, "library") else device.library

    def _module_for(self, device: Device) -> ModuleType:
        if device.platform not in self.platforms:
            raise BackendError(f"{device.name} has no {self.group}; use your framework's")
        return self.module(device.platform)
