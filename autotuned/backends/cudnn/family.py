"""cuDNN's engines as candidates."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from autotuned._native.cudnn import Descriptor, Execution
from autotuned.backends.cudnn import abi, batch_norm_graph
from autotuned.backends.cudnn.conv_graph import conv_graph
from autotuned.backends.cudnn.engines import Config, Engines
from autotuned.backends.cudnn.graph import Graph
from autotuned.backends.cudnn.session import Session, read
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task, unpack_artifact
from autotuned.errors import BackendError, OutOfMemory
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution
from autotuned.ops.problem import Computation, Scalars

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

_ALL_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_B, abi.CUDNN_HEUR_MODE_FALLBACK)
_QUICK_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_FALLBACK)
# Compiling takes about a second a configuration, so only those that the heuristics rank highest are tried.
_COMPILED_AN_ENGINE = 2
_COMPILED_IN_ALL = 4
_LEADING_PLACES = 2
_FAST_ARITHMETIC = {
    abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
    abi.CUDNN_NUMERICAL_NOTE_FFT,
    abi.CUDNN_NUMERICAL_NOTE_WINOGRAD,
}
_HEAVY_FLOPS = 4e9
_MANY_CHANNELS = 16


class CudnnPlan:
    def __init__(self, plan: Descriptor, graph: Graph, session: Session, artifact_name: str | None) -> None:
        self.workspace = read(plan, abi.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)[0]
        self._execution = Execution(plan, graph.slots, graph.scalars, graph.wide == "float64")
        self._plan, self._session, self._artifact_name = plan, session, artifact_name

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        self._execution.run(pointers, workspace, stream, scalars)

    def artifacts(self) -> Artifacts:
        if self._artifact_name is None:
            return {}
        name, kind = abi.CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, abi.CUDNN_TYPE_CHAR
        with self._session.context.current():
            text = read(self._plan, name, kind, self._plan.get(name, kind, 0, 0))
        return {self._artifact_name: zlib.compress(text)}


class CudnnFamily(Family):
    name = "cudnn"

    def __init__(self, device: "CudaDevice") -> None:
        self._device = device

    @cached_property
    def _session(self) -> Session:
        return Session(self._device.context)

    def candidates(self, task: Task) -> list[Candidate]:
        listed = self._listed(task, _ALL_MODES)
        if task.exhaustive:
            return [candidate for _, _, candidate in listed]
        anywhere = _compiling_pays(task.computation) or all(candidate.compiles for _, _, candidate in listed)
        kept, compiled = [], Counter[int]()
        for place, engine, candidate in listed:
            if candidate.compiles:
                full = compiled[engine] >= _COMPILED_AN_ENGINE or compiled.total() >= _COMPILED_IN_ALL
                if full or not (anywhere or place < _LEADING_PLACES):
                    continue
                compiled[engine] += 1
            kept.append(candidate)
        return kept

    def guesses(self, task: Task) -> list[Candidate]:
        return [candidate for _, _, candidate in self._listed(task, _QUICK_MODES)]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        if not _is_supported(task.computation):
            raise BackendError("cuDNN has no engine for this problem")
        config, session = Config.parse(detail), self._session
        identity = hashlib.blake2b(repr(task.computation).encode(), digest_size=8).hexdigest()
        artifact_name = f"cudnn/{identity}/{detail}"
        with session.handle() as handle:
            graph = self._graph(task.computation)
            if artifact_name in artifacts:
                text = (abi.CUDNN_TYPE_CHAR, unpack_artifact(artifacts[artifact_name]))
                plan = session.make(
                    abi.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                    {
                        abi.CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION: text,
                        abi.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: handle,
                    },
                )
                return CudnnPlan(plan, graph, session, artifact_name)
            engines = Engines(session, graph.finish(handle), handle)
            plan = engines.plan(config)
            return CudnnPlan(plan, graph, session, artifact_name if engines.compiles(config.engine) else None)

    def _graph(self, computation: Computation) -> Graph:
        if isinstance(computation, BatchNormProblem):
            return batch_norm_graph.batch_norm_graph(self._session, computation)
        assert isinstance(computation, Convolution)
        return conv_graph(self._session, computation)

    def _listed(self, task: Task, modes: Sequence[int]) -> list[tuple[int, int, Candidate]]:
        """Each allowed configuration once, with its place in its heuristic's list and its engine."""
        if not _is_supported(task.computation):
            return []
        found: dict[Config, tuple[int, int, Candidate]] = {}
        is_heavy = self._device.has_tensor_cores and _needs_tensor_cores(task.computation)
        with self._session.handle() as handle:
            try:
                engines = Engines(self._session, self._graph(task.computation).finish(handle), handle)
            except OutOfMemory:
                raise
            except BackendError:
                return []  # a graph that cuDNN does not take
            for mode in modes:
                for place, config in enumerate(_allowed(engines, mode, _forbidden_notes(task))):
                    if mode == abi.CUDNN_HEUR_MODE_FALLBACK:
                        place += _LEADING_PLACES
                    # Such an engine takes a hundred times as long, and one run of each would be most of the search.
                    hopeless = is_heavy and place > 0 and not engines.numerical_notes(config.engine) & _FAST_ARITHMETIC
                    candidate = Candidate(str(config), engines.compiles(config.engine), last_resort=hopeless)
                    found.setdefault(config, (place, config.engine, candidate))
        return list(found.values())


def _allowed(engines: Engines, mode: int, forbidden: set[int]) -> Iterator[Config]:
    for config in engines.listed(mode):
        try:
            if not engines.numerical_notes(config.engine) & forbidden:
                yield config
        except BackendError:
            continue  # the heuristics also name engines that refuse the graph


def _forbidden_notes(task: Task) -> set[int]:
    """What PyTorch leaves out too."""
    notes, computation = {abi.CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, task.computation
    if task.deterministic:
        notes.add(abi.CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
    if isinstance(computation, Convolution) and computation.dtype == "float32" and not computation.allow_tf32:
        notes.add(abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
    return notes


def _is_supported(computation: Computation) -> bool:
    if isinstance(computation, Convolution):
        return min(*computation.padding, *computation.padding_after) >= 0
    return isinstance(computation, BatchNormProblem) and batch_norm_graph.is_supported(computation)


def _needs_tensor_cores(conv: Computation) -> bool:
    if not isinstance(conv, Convolution) or not (conv.allow_tf32 or conv.dtype in ("float16", "bfloat16")):
        return False
    return conv.groups == 1 and min(conv.w[:2]) >= _MANY_CHANNELS and conv.flops >= _HEAVY_FLOPS


def _compiling_pays(computation: Computation) -> bool:
    """Compiled engines win on grouped and fused convolutions; on plain ones only where the heuristics say so."""
    return not isinstance(computation, Convolution) or computation.groups > 1 or bool(computation.epilogue)
