"""A user's function on one key, as the tuner sees it."""

import contextlib
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.key import Key
from autotuned.core.device import Device
from autotuned.core.plan import Artifacts
from autotuned.operators.registry import caption
from autotuned.runtime.subject import Loaded, Subject
from autotuned.search.choice import is_banned
from autotuned.search.contest import PendingSearch, Terms
from autotuned.tunables.arguments import Arguments
from autotuned.tunables.search import FAMILY, ConfigSearch

if TYPE_CHECKING:
    from autotuned.tunables.decorator import Tunable


class FunctionSubject(Subject):
    families = frozenset({FAMILY})
    owner: "Tunable"

    def __init__(self, function: "Tunable", key: Key, device: Device) -> None:
        self.key, self.device, self.owner = key, device, function
        self.current = threading.local()  # the call that this thread is making
        self._kept: Arguments | None = None  # for a search that has to wait
        self._allowed: list[str] = []

    def __str__(self) -> str:
        return caption(self.key.group, self.key.problem)

    def can_search(self) -> bool:
        return bool(getattr(self.current, "call", None) or self._kept)

    def keep(self, call: Arguments | None) -> None:
        with contextlib.suppress(OutOfMemory):  # a later call may find room
            self._kept = call and (self._kept or call.detached())

    def load(self, name: str, artifacts: Artifacts) -> Loaded:
        if name not in self.owner.variants:
            raise BackendError(f"{name} is not one of the function's configs")
        return Loaded(name, self.owner.variants[name])

    def guess(self, workspace_limit: int, bans: Collection[str], policy: TuningPolicy) -> Loaded:
        if call := getattr(self.current, "call", None):
            self._allowed = [name for name in self.owner.variants if self.owner.is_valid(name, call)]
        for name in self._allowed:
            if not is_banned(name, bans):
                return self.load(name, {})
        raise BackendError(f"every config of {self} is refused by valid() or banned; allow at least one")

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> PendingSearch:
        call, self._kept = getattr(self.current, "call", None) or self._kept, None
        assert call is not None
        function = self.owner
        variants = {name: run if function.is_valid(name, call) else None for name, run in function.variants.items()}
        return ConfigSearch(self.key, self.device, terms, variants, call, function.time_limit_s)
