"""A user's function on one key, as something to tune."""

import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from autotuned.base.errors import BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.cache.key import Key
from autotuned.cache.record import Record, Trial
from autotuned.core.device import Device
from autotuned.operators.registry import caption
from autotuned.runtime.subject import Loaded, Subject
from autotuned.search.choice import is_banned
from autotuned.search.contest import PendingSearch, Terms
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
        self._allowed: list[str] = []

    def __str__(self) -> str:
        return caption(self.key.group, self.key.problem)

    def can_search(self) -> bool:
        return getattr(self.current, "call", None) is not None

    def load(self, trial: Trial, record: Record) -> Loaded:
        if trial.name not in self.owner.variants:
            raise BackendError(f"{trial.name} is not one of the function's configs")
        return Loaded(trial.name, self.owner.variants[trial.name])

    def default(self, limit: int, bans: Collection[str], rejected: Collection[str], policy: TuningPolicy) -> Loaded:
        if call := getattr(self.current, "call", None):
            self._allowed = [name for name in self.owner.variants if self.owner.is_valid(name, call)]
        for name in self._allowed:
            if not is_banned(name, bans):
                return Loaded(name, self.owner.variants[name])
        raise BackendError(f"every config of {self} is refused by valid() or banned; allow at least one")

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch:
        function, call = self.owner, self.current.call
        variants = {name: run if function.is_valid(name, call) else None for name, run in function.variants.items()}
        return ConfigSearch(self.key, self.device, terms, variants, call, function.time_limit_s)
