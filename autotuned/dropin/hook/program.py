"""A route as the words that route.h reads: whose calls to count, the instructions to run, and what to return.

Values are numbered from the call's arguments on. Each instruction but LAUNCH makes the next one.
"""

import ctypes
import struct
from typing import Any, cast

import torch

from autotuned._native import sequence
from autotuned.dropin.route import CallRoute, PartRoute, StandIn
from autotuned.dropin.translation import Derived, Empty, Given, Output, Stages
from autotuned.runtime.process import TABLE
from autotuned.search.choice import is_banned

_NEW, _CALL, _LAUNCH = range(3)
_VALUE, _NONE, _BOOL, _INTEGER, _LIST, _REAL = range(6)  # the kinds of an instruction's arguments
_ABSENT, _SLOT_WORDS = -1, 4
_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.uint8]


class Program:
    def __init__(self, argument_count: int) -> None:
        self.words: list[int] = []
        self.kept: list[object] = []  # all that the words point to
        self._instructions: list[list[int]] = []
        self._values = argument_count

    @classmethod
    def of(cls, route: CallRoute | StandIn, argument_count: int) -> "Program | None":
        """None if the route is out of date already, or has a plan that needs Python."""
        program, slots, made = cls(argument_count), list[int](), dict[Output, int]()
        epoch, whole, chosen = TABLE.epoch, True, None
        if isinstance(route, StandIn):
            return program._ending(epoch, True, len(route.results) == 1, [], list(map(program._value, route.results)))
        for number, part in enumerate(route.parts):
            state, running = part.slot, part.slot and part.slot.running
            if not (state and running) or (part.version, part.epoch) != (state.version, epoch):
                return None
            program.kept += [state, running]
            slots += [id(state), id(running), state.version_address, part.version]
            if (chosen := route.chosen(running)) is not None or not running.plan:
                whole = False
            elif running.plan.needs_python:
                return None
            elif isinstance(route.results[0], Stages):
                if is_banned(running.name, route.results[0].unless):
                    return program._ending(epoch, not route.is_settled, False, slots, [])
                plans = cast(sequence.Sequence, running.plan).plans
                stages = [word for stage in plans for word in (id(stage), stage.launcher)]
                return program._ending(epoch, not route.is_settled, True, slots, [*stages, running.workspace])
            else:
                made |= {Output(name, number): value for name, value in program._launch(part, running).items()}

        def result(source: Any) -> int:
            if isinstance(source, Output):
                return made.get(source, _ABSENT)
            return chosen if chosen is not None else program._value(source) if whole else _ABSENT

        return program._ending(epoch, not route.is_settled, whole, slots, list(map(result, route.results)))

    def _ending(self, epoch: int, watched: bool, whole: bool, slots: list[int], results: list[int]) -> "Program":
        self.words = [epoch, watched, whole, len(slots) // _SLOT_WORDS, *slots, len(results), *results]
        self.words += [len(self._instructions), *(word for words in self._instructions for word in words)]
        return self

    def _launch(self, part: PartRoute, running: Any) -> dict[str, int]:
        pointers, written, copies_back = list[int](), {}, []
        for slot, operand in enumerate(part.problem.operands):
            value = given = self._value(part.inputs.get(operand.name)) if operand else _ABSENT
            if operand and slot in part.copies:
                value = self._new(operand.shape, part.copies[slot], getattr(torch, operand.dtype))
                if operand.access == "write":
                    written[operand.name] = value
                else:
                    self._copy(value, given)
                copies_back += [(given, value)] * (operand.access != "read" and given != _ABSENT)
            pointers += [value, bool(operand and operand.access != "read")]
        scalars = [word for scalar in part.scalars for word in self._argument(scalar)]
        plan = [id(running.plan), running.plan.launcher, running.workspace, part.device.capture_query]
        self._instructions.append([_LAUNCH, *plan, len(pointers) // 2, *pointers, len(part.scalars), *scalars])
        for destination, source in copies_back:
            self._copy(destination, source)
        return written

    def _value(self, source: Given | Derived | Empty | None) -> int:
        if isinstance(source, Empty):
            return self._new((0,), (1,), source.dtype)
        if isinstance(source, Derived):
            words = [word for argument in source.arguments for word in self._argument(argument)]
            schema = source.overload._schema
            names = [ctypes.create_string_buffer(name.encode()) for name in (schema.name, schema.overload_name)]
            self.kept += names
            return self._add([_CALL, *map(ctypes.addressof, names), len(source.arguments), *words])
        return _ABSENT if source is None else source.position

    def _argument(self, argument: Any) -> list[int]:
        if isinstance(argument, Given | Derived):
            return [_VALUE, self._value(argument)]
        if isinstance(argument, list):
            return [_LIST, len(argument), *argument]
        if isinstance(argument, float):
            return [_REAL, *struct.unpack("q", struct.pack("d", argument))]
        return [_NONE, 0] if argument is None else [_BOOL if isinstance(argument, bool) else _INTEGER, argument]

    def _new(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
        return self._add([_NEW, _DTYPES.index(dtype), len(shape), *shape, *strides])

    def _copy(self, destination: int, source: int) -> None:
        self._value(Derived(torch.ops.aten.copy_.default, (Given(destination), Given(source))))

    def _add(self, instruction: list[int]) -> int:
        self._instructions.append(instruction)
        self._values += 1
        return self._values - 1
