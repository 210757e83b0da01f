"""A family that offers one of our CUDA kernels in several tilings."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from autotuned.base.errors import BackendError
from autotuned.core.plan import Artifacts, Candidate, Family, Kind, Plan, Task
from autotuned.devices.cuda.modules import Module, Source

if TYPE_CHECKING:
    from autotuned.devices.cuda.device import CudaDevice

_Tiling = TypeVar("_Tiling")


class TiledFamily(Family[Kind], Generic[Kind, _Tiling]):
    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task[Kind]) -> list[Candidate]:
        return [
            Candidate(detail, not self._device.modules.is_loaded(self.source(tiling)), self._is_last_resort(tiling))
            for detail, tiling in self.tilings(task.computation).items()
        ]

    def build(self, task: Task[Kind], detail: str, artifacts: Artifacts) -> Plan:
        if (tiling := self.tilings(task.computation).get(detail)) is None:
            raise BackendError(f"{self.name} has no kernel {detail!r} for {task.computation}")
        return self._plan(self._device.modules.load(self.source(tiling), artifacts), tiling)

    @abstractmethod
    def tilings(self, computation: Kind) -> Mapping[str, _Tiling]:
        """By the candidate's detail, the likeliest first."""

    @abstractmethod
    def source(self, tiling: _Tiling) -> Source: ...

    @abstractmethod
    def _plan(self, module: Module, tiling: _Tiling) -> Plan: ...

    def _is_last_resort(self, tiling: _Tiling) -> bool:
        return False
