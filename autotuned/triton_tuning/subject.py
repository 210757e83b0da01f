"""A Triton kernel on one tuning key, as something to tune."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping

from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.base.policy import TuningPolicy
from autotuned.cache.record import Record, Trial
from autotuned.runtime.subject import Loaded, Subject
from autotuned.search.contest import Terms
from autotuned.triton_tuning.internals import Config, Launch
from autotuned.triton_tuning.keys import FAMILY, key_of
from autotuned.triton_tuning.trials import Trials


class KernelSubject(Subject):
    families = frozenset({FAMILY})
    has_stock = True

    def __init__(
        self, launch: Launch, configs: Mapping[str, Config], on_news: Callable[["KernelSubject"], None]
    ) -> None:
        self.key, self.device, self.configs, self._on_news = key_of(launch, configs), launch.device, configs, on_news
        self.owner = self.tuner, self.tuning_key = launch.tuner, launch.tuning_key
        self.config: Config | None = None  # the one that the tuner was last given
        self._current = threading.local()

    def __str__(self) -> str:
        return f"{self.key.group} key={self.key.problem['key']!r}"

    @contextlib.contextmanager
    def at(self, launch: Launch) -> Iterator[None]:
        """Compiling needs a launch's arguments, which must not be kept alive after it."""
        self._current.launch = launch
        try:
            yield
        finally:
            del self._current.launch

    def can_search(self) -> bool:
        """The scheduler may not. Trials overwrite outputs, which a program expects only at a first launch."""
        return False

    def hear_news(self) -> None:
        self._on_news(self)

    def load(self, trial: Trial, record: Record) -> Loaded:
        if trial.name not in self.configs:
            raise BackendError("it is not one of the kernel's configs")
        if self.configs[trial.name] is not self.config:
            if not hasattr(self._current, "launch"):
                raise OutOfMemory("it can't be compiled until the kernel's next launch")
            if fault := self._current.launch.compile(self.configs[trial.name]):
                raise BackendError(f"it raised {fault}")
        return Loaded(trial.name, None)

    def default(self, limit: int, bans: Collection[str], rejected: Collection[str], policy: TuningPolicy) -> Loaded:
        return Loaded(next((name for name, one in self.configs.items() if one is self.config), "Triton's choice"), None)

    def begin_search(self, terms: Terms, workspace_limit: int, policy: TuningPolicy) -> Trials:
        return Trials(self.key, self._current.launch, self.configs, terms)
