"""cuDNN's engines as candidates."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from autotuned._native.cudnn import Descriptor, Execution
from autotuned.backends.cudnn import abi, batch_norm_graph, shortlist
from autotuned.backends.cudnn.conv_graph import conv_graph
from autotuned.backends.cudnn.engines import Config, Engines
from autotuned.backends.cudnn.graph import Graph
from autotuned.backends.cudnn.session import Session, read
from autotuned.backends.cudnn.shortlist import Listing
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task, unpack_artifact
from autotuned.errors import BackendError, OutOfMemory
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution
from autotuned.ops.problem import Computation

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_JSON = abi.CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION


class CudnnPlan:
    def __init__(self, plan: Descriptor, graph: Graph, artifacts: Artifacts) -> None:
        self.workspace = read(plan, abi.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)[0]
        self.run = Execution(plan, graph.slots, graph.scalars, graph.wide == "float64").run
        self._artifacts = artifacts

    def artifacts(self) -> Artifacts:
        return self._artifacts


class CudnnFamily(Family):
    name = "cudnn"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    @cached_property
    def _session(self) -> Session:
        return Session(self._device.context)

    def candidates(self, task: Task) -> list[Candidate]:
        return shortlist.for_search(self._listed(task, shortlist.SEARCH_MODES), task, self._device)

    def guesses(self, task: Task) -> list[Candidate]:
        return shortlist.for_guessing(self._listed(task, shortlist.GUESS_MODES), task, self._device)

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if not _is_supported(task.computation):
            raise BackendError("cuDNN has no engine for this problem")
        config, session = Config.parse(detail), self._session
        identity = hashlib.blake2b(repr(task.computation).encode(), digest_size=8).hexdigest()
        artifact_name = f"cudnn/{identity}/{detail}"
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

    def _graph(self, computation: Computation) -> Graph:
        if isinstance(computation, BatchNormProblem):
            return batch_norm_graph.batch_norm_graph(self._session, computation)
        assert isinstance(computation, Convolution)
        return conv_graph(self._session, computation)

    def _listed(self, task: Task, modes: Sequence[int]) -> list[Listing]:
        """Each allowed configuration once."""
        if not _is_supported(task.computation):
            return []
        found: dict[Config, Listing] = {}
        with self._session.handle() as handle:
            try:
                engines = Engines(self._session, self._graph(task.computation).finish(handle), handle)
            except OutOfMemory:
                raise
            except BackendError:
                return []  # a graph that cuDNN does not take
            for mode in modes:
                for place, listing in enumerate(_allowed(engines, mode, task)):
                    found.setdefault(listing.config, listing._replace(place=place))
        return list(found.values())


def _allowed(engines: Engines, mode: int, task: Task) -> Iterator[Listing]:
    for config in engines.listed(mode):
        try:
            listing = Listing(config, mode, 0, engines.compiles(config.engine), engines.numerical_notes(config.engine))
        except BackendError:
            continue  # the heuristics also name engines that refuse the graph
        if shortlist.is_allowed(listing, task):
            yield listing


def _is_supported(computation: Computation) -> bool:
    if isinstance(computation, Convolution):
        return min(*computation.padding, *computation.padding_after) >= 0
    return isinstance(computation, BatchNormProblem) and batch_norm_graph.is_supported(computation)
