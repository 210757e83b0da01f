"""A family that offers one of our kernels in several tilings."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from autotuned.backends.cuda.modules import Module, Source
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_Tiling = TypeVar("_Tiling")


class TiledFamily(Family, Generic[_Tiling]):
    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    def candidates(self, task: Task) -> list[Candidate]:
        return [
            Candidate(detail, not self._device.modules.is_loaded(self._source(tiling)), self._is_last_resort(tiling))
            for detail, tiling in self._tilings(task).items()
        ]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if (tiling := self._tilings(task).get(detail)) is None:
            raise BackendError(f"{self.name} has no kernel {detail!r} for {task.computation}")
        return self._plan(self._device.modules.load(self._source(tiling), artifacts), tiling)

    @abstractmethod
    def _tilings(self, task: Task) -> Mapping[str, _Tiling]:
        """By the candidate's detail; none for a computation of another kind."""

    @abstractmethod
    def _source(self, tiling: _Tiling) -> Source: ...

    @abstractmethod
    def _plan(self, module: Module, tiling: _Tiling) -> Plan: ...

    def _is_last_resort(self, tiling: _Tiling) -> bool:
        return False
