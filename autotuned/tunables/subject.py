"""A user's function on one key, as something to tune."""

import contextlib
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from autotuned._native.table import Running
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.core.device import Device
from autotuned.operators.registry import caption
from autotuned.runtime import capture
from autotuned.runtime.state import ProblemState
from autotuned.runtime.subject import FailedCheck, Loaded, Subject
from autotuned.search.choice import is_banned
from autotuned.search.contest import PendingSearch, Terms
from autotuned.search.vetting import measuring
from autotuned.tunables.arguments import Call
from autotuned.tunables.judge import Judge, raised
from autotuned.tunables.search import FAMILY, ConfigSearch

if TYPE_CHECKING:
    from autotuned.tunables.decorator import Tunable


class FunctionSubject(Subject):
    families = frozenset({FAMILY})
    searches_at_call = True  # by the step's end, the program may have overwritten or freed the arguments
    owner: "Tunable"

    def __init__(self, function: "Tunable", key: Key, device: Device, repeatable: bool) -> None:
        self.key, self.device, self.owner, self.repeatable = key, device, function, repeatable
        self.current = threading.local()  # the call that this thread is making
        self._allowed = list(function.configs)
        self._faults: dict[str, str | None] = {}  # of the checks made here, which frozen mode does not store
        self._ranking: tuple[int, list[Trial]] = -1, []  # and the version of the state that it is of
        self._runners_up: dict[str, Running] = {}

    def __str__(self) -> str:
        return caption(self.key.group, self.key.problem)

    @contextlib.contextmanager
    def calling(self, call: Call) -> Iterator[None]:
        outer, self.current.call = getattr(self.current, "call", None), call
        try:
            yield
        finally:
            self.current.call = outer

    def can_search(self) -> bool:
        return getattr(self.current, "call", None) is not None

    def load(self, trial: Trial, record: Record) -> Loaded:
        if trial.name not in self.owner.variants:
            raise BackendError(f"{trial.name} is not one of the function's configs")
        if not trial.vetted or self.owner.captures:
            if trial.name not in self._faults:
                self._faults[trial.name] = self._check(trial.name, record)
            if fault := self._faults[trial.name]:
                raise FailedCheck(fault)
        return Loaded(trial.name, self.owner.variants[trial.name], checked_now=None if trial.vetted else {})

    def default(self, limit: int, bans: Collection[str], rejected: Collection[str], policy: TuningPolicy) -> Loaded:
        if call := getattr(self.current, "call", None):
            self._allowed = [name for name in self.owner.variants if self.owner.is_valid(name, call)]
        for name in self._allowed:
            if not is_banned(name, bans):
                return Loaded(name, self.owner.variants[name])
        raise self._none_allowed()

    def runner_up(self, state: ProblemState, call: Call) -> Running:
        """The best config that `valid` accepts for this call, and failing that the first."""
        function = self.owner
        with state.lock:
            if self._ranking[0] != state.version:
                self._ranking, self._runners_up = (state.version, [] if state.ignores_winners else state.ranked()), {}
            for trial in self._ranking[1]:
                if trial.name not in function.configs or not function.is_valid(trial.name, call):
                    continue
                try:
                    if trial.name not in self._runners_up:
                        with self.calling(call):
                            self._runners_up[trial.name] = state.load(trial)
                    return self._runners_up[trial.name]
                except DeviceLost:
                    raise
                except BackendError:  # it has failed its check, or can't be checked now
                    continue
        for name, variant in function.variants.items():
            if not is_banned(name, state.stored.bans) and function.is_valid(name, call):
                return Running(name, variant)
        raise self._none_allowed()

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch:
        function, call = self.owner, self.current.call
        return ConfigSearch(
            self.key, self.device, terms, function.configs, function.is_valid, call, function.time_limit_s
        )

    def _none_allowed(self) -> BackendError:
        return BackendError(f"every config of {self} is refused by valid() or banned; allow at least one")

    def _check(self, name: str, record: Record) -> str | None:
        """How a stored config differs from the default on this call. OutOfMemory leaves the check to a later call."""
        function = self.owner
        call: Call | None = getattr(self.current, "call", None)
        if not call or not function.is_valid(name, call) or not capture.may_measure(self.device):
            raise OutOfMemory("it can't be checked on this call")
        # The record's own default stands in for a first config that always raises.
        first = next(other for other in function.configs if function.is_valid(other, call))
        defaults = [other for other in function.configs if other in (first, record.heuristic)]
        if name == next(iter(function.configs)) or defaults == [name]:
            return None
        judge = Judge(call, self.device, function.configs, function.is_valid)
        for other in dict.fromkeys([*defaults, name]):
            if not function.is_valid(other, call) or (other == name != record.heuristic and not judge.reference):
                continue
            try:
                with measuring(self.device), judge.on_device():
                    fault = judge.fault(other)
            except judge.framework.memory_errors:
                break
            except Exception as error:
                self.device.synchronize()  # raises if the error was a sticky one
                fault = raised(error)
            if other == name and judge.reference:
                return fault
        raise OutOfMemory("it can't be compared with the default on this call")
