"""cuDNN's engines for a graph as candidates. Each operator says which graph, and which engines are worth a try."""

import hashlib
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autotuned._native.cudnn import Descriptor, Execution
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.plan import Artifacts, Family, Kind, Plan, Task, unpack_artifact
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.engines import Config, Engines
from autotuned.devices.cuda.cudnn.graph import Graph
from autotuned.devices.cuda.cudnn.session import read
from autotuned.devices.cuda.device import CudaDevice

SEARCH_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_B, abi.CUDNN_HEUR_MODE_FALLBACK)
HEURISTIC_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_FALLBACK)
_JSON = abi.CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION


class Listing(NamedTuple):
    """A configuration that one of cuDNN's heuristic modes names."""

    config: Config
    mode: int
    place: int  # in its mode's list
    compiles: bool
    notes: set[int]


class CudnnPlan:
    def __init__(self, plan: Descriptor, graph: Graph, artifacts: Artifacts) -> None:
        self.workspace = read(plan, abi.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)[0]
        self.run = Execution(plan, graph.slots, graph.scalars, graph.wide == "float64").run
        self._artifacts = artifacts

    def artifacts(self) -> Artifacts:
        return self._artifacts


class CudnnFamily(Family[Kind]):
    name = "cudnn"

    def __init__(self, device: CudaDevice) -> None:
        self._device = device

    def build(self, task: Task[Kind], detail: str, artifacts: Artifacts) -> Plan:
        identity = hashlib.blake2b(repr(task.computation).encode(), digest_size=8).hexdigest()
        name = f"cudnn/{identity}/{detail}"
        try:
            return self._build(task, detail, artifacts, name)
        except BackendError as error:
            if name not in artifacts or isinstance(error, OutOfMemory | DeviceLost):
                raise
        # A node with another CUDA compiled the stored plan. This node's is kept beside it.
        return self._build(task, detail, artifacts, f"{name}/cuda{self._device.cuda_release}")

    def _build(self, task: Task[Kind], detail: str, artifacts: Artifacts, artifact_name: str) -> Plan:
        config, session = Config.parse(detail), self._device.cudnn
        with session.handle() as handle:
            graph = self._graph(task.computation)
            if (packed := artifacts.get(artifact_name)) is None:
                engines = Engines(session, graph.finish(handle), handle)
                plan = engines.plan(config)
                if not engines.compiles(config.engine):
                    return CudnnPlan(plan, graph, {})
                # A compiled plan is loaded again at once, so that the search checks what later processes will run.
                packed = zlib.compress(
                    read(plan, _JSON, abi.CUDNN_TYPE_CHAR, plan.get(_JSON, abi.CUDNN_TYPE_CHAR, 0, 0))
                )
            attributes = {
                _JSON: (abi.CUDNN_TYPE_CHAR, unpack_artifact(packed)),
                abi.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: handle,
            }
            plan = session.make(abi.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, attributes)
            return CudnnPlan(plan, graph, {artifact_name: packed})

    @abstractmethod
    def _graph(self, computation: Kind) -> Graph: ...

    def is_allowed(self, listing: Listing, task: Task[Kind]) -> bool:
        """PyTorch leaves out the engines with these numerical notes too."""
        nondeterministic = task.deterministic and abi.CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC in listing.notes
        return not nondeterministic and abi.CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS not in listing.notes

    def _listed(self, task: Task[Kind], modes: Sequence[int]) -> list[Listing]:
        """Each allowed configuration once."""
        found: dict[Config, Listing] = {}
        with self._device.cudnn.handle() as handle:
            try:
                engines = Engines(self._device.cudnn, self._graph(task.computation).finish(handle), handle)
            except OutOfMemory:
                raise
            except BackendError:
                return []  # a graph that cuDNN does not take
            for mode in modes:
                allowed = (listing for listing in _listings(engines, mode) if self.is_allowed(listing, task))
                for place, listing in enumerate(allowed):
                    found.setdefault(listing.config, listing._replace(place=place))
        return list(found.values())


def _listings(engines: Engines, mode: int) -> Iterator[Listing]:
    for config in engines.listed(mode):
        try:
            yield Listing(config, mode, 0, engines.compiles(config.engine), engines.numerical_notes(config.engine))
        except BackendError:
            continue  # the heuristics also name engines that refuse the graph
