"""The engine configurations that cuDNN's heuristics list, and plans built from them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from autotuned._native.cudnn import Descriptor
from autotuned.base.errors import BackendError
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.session import Attribute, Session, descriptors, integers, read

_MOST_KNOBS = 24
_MOST_NOTES = 32


@dataclass(frozen=True)
class Config:
    """An engine and its knobs. Written as "e12.k2=1.k14=3", it names the same kernel in every process."""

    engine: int
    knobs: tuple[tuple[int, int], ...]

    def __str__(self) -> str:
        return ".".join([f"e{self.engine}", *(f"k{knob}={value}" for knob, value in self.knobs)])

    @classmethod
    def parse(cls, text: str) -> "Config":
        if not re.fullmatch(r"e\d{1,9}(\.k\d{1,9}=-?\d{1,9})*", text):
            raise BackendError(f"{text!r} names no cuDNN engine")
        engine, *numbers = map(int, re.findall(r"-?\d+", text))
        return cls(engine, tuple(zip(numbers[::2], numbers[1::2], strict=True)))


class Engines:
    """The engines of one finished graph."""

    def __init__(self, session: Session, graph: Descriptor, handle: Attribute) -> None:
        self._session, self._graph, self._handle = session, graph, handle
        self._engines: dict[int, Descriptor] = {}

    def listed(self, mode: int) -> Iterator[Config]:
        session, results = self._session, abi.CUDNN_ATTR_ENGINEHEUR_RESULTS
        try:
            heuristic = session.make(
                abi.CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                {
                    abi.CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: descriptors(self._graph),
                    abi.CUDNN_ATTR_ENGINEHEUR_MODE: (abi.CUDNN_TYPE_HEUR_MODE, [mode]),
                },
            )
            count = heuristic.get(results, abi.CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, 0)
            configs = session.read_descriptors(heuristic, results, abi.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)
        except BackendError:
            return  # not every mode covers every graph
        yield from map(self._identify, configs)

    def numerical_notes(self, index: int) -> set[int]:
        name, kind = abi.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, abi.CUDNN_TYPE_NUMERICAL_NOTE
        return set(read(self._engine(index), name, kind, _MOST_NOTES))

    def compiles(self, index: int) -> bool:
        notes = read(
            self._engine(index), abi.CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, abi.CUDNN_TYPE_BEHAVIOR_NOTE, _MOST_NOTES
        )
        return abi.CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION in notes

    def plan(self, config: Config) -> Descriptor:
        make = self._session.make
        knobs = [
            make(
                abi.CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                {
                    abi.CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE: (abi.CUDNN_TYPE_KNOB_TYPE, [knob]),
                    abi.CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE: integers(value),
                },
            )
            for knob, value in config.knobs
        ]
        configured = make(
            abi.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            {
                abi.CUDNN_ATTR_ENGINECFG_ENGINE: descriptors(self._engine(config.engine)),
                abi.CUDNN_ATTR_ENGINECFG_KNOB_CHOICES: descriptors(*knobs),
            },
        )
        return make(
            abi.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            {
                abi.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: self._handle,
                abi.CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: descriptors(configured),
            },
        )

    def _engine(self, index: int) -> Descriptor:
        if index not in self._engines:
            attributes = {
                abi.CUDNN_ATTR_ENGINE_OPERATION_GRAPH: descriptors(self._graph),
                abi.CUDNN_ATTR_ENGINE_GLOBAL_INDEX: integers(index),
            }
            self._engines[index] = self._session.make(abi.CUDNN_BACKEND_ENGINE_DESCRIPTOR, attributes)
        return self._engines[index]

    def _identify(self, config: Descriptor) -> Config:
        children = self._session.read_descriptors
        (engine,) = children(config, abi.CUDNN_ATTR_ENGINECFG_ENGINE, abi.CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
        knobs = [
            (
                read(knob, abi.CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, abi.CUDNN_TYPE_KNOB_TYPE)[0],
                read(knob, abi.CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)[0],
            )
            for knob in children(
                config, abi.CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, abi.CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, _MOST_KNOBS
            )
        ]
        return Config(read(engine, abi.CUDNN_ATTR_ENGINE_GLOBAL_INDEX)[0], tuple(sorted(knobs)))
