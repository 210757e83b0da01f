"""Which config a kernel gets, at its first launch on a tuning key and after its record has changed."""

import logging
import math
import time
from collections.abc import Callable, Hashable, Sequence

from autotuned.base import settings
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError
from autotuned.base.policy import TuningPolicy
from autotuned.runtime import capture, window
from autotuned.runtime.process import process
from autotuned.runtime.repeatability import is_repeatable
from autotuned.runtime.state import ProblemState
from autotuned.search.choice import is_banned
from autotuned.triton_tuning import keys
from autotuned.triton_tuning.internals import Autotuner, Config, Launch
from autotuned.triton_tuning.search import search_or_await
from autotuned.triton_tuning.subject import KernelSubject

_log = logging.getLogger("autotuned")

_LEFT = "the Triton kernel %s is left to tune itself: %s"


class Chooser:
    def __init__(self) -> None:
        self._is_open = True
        self._withdrawn: dict[object, KernelSubject] = {}  # by tuner and tuning key, until the next launch

    def choose(
        self, tuner: Autotuner, tuning_key: Hashable, configs: Sequence[Config], benchmark: Callable[[], None]
    ) -> bool | None:
        """Put a config in the tuner's cache, and say whether that took no trials. None leaves the search to Triton."""
        if withdrawn := self._withdrawn.pop((tuner, tuning_key), None):
            try:
                if launch := self._launch(tuner, tuning_key, benchmark):
                    _choose_again(withdrawn, launch)
            finally:
                tuner.cache[tuning_key] = withdrawn.config
            return True
        if not (launch := self._launch(tuner, tuning_key, benchmark)):
            return None
        try:
            subject = KernelSubject(launch, keys.named(configs), self._withdraw)
        except (ArgumentError, ArgumentTypeError) as error:
            _log.info(_LEFT, tuner.base_fn.__name__, error)
            return None
        with subject.at(launch):
            return _choose_first(subject, launch)

    def close(self) -> None:
        """Kernels keep the configs that they have, so that none is tried again in the middle of a job."""
        self._is_open = False
        while self._withdrawn:
            subject = self._withdrawn.popitem()[1]
            subject.tuner.cache.setdefault(subject.tuning_key, subject.config)

    def _launch(self, tuner: Autotuner, tuning_key: Hashable, benchmark: Callable[[], None]) -> Launch | None:
        if not self._is_open or (is_repeatable() and not settings.get("AUTOTUNED_FROZEN")):
            return None
        try:
            return Launch(tuner, tuning_key, benchmark)
        except BackendError as error:
            _log.info(_LEFT, tuner.base_fn.__name__, error)
            return None

    def _withdraw(self, subject: KernelSubject) -> None:
        """Send the next launch through `choose`. Other launches never reach us, so they can't check for news."""
        if self._is_open and subject.config and subject.tuner.cache.get(subject.tuning_key) is subject.config:
            self._withdrawn[subject.owner] = subject
            del subject.tuner.cache[subject.tuning_key]


def _choose_first(subject: KernelSubject, launch: Launch) -> bool | None:
    state = process().problems.state(subject)
    if state.subject is not subject:  # the program has emptied the tuner's cache, or the last try raised
        state.subject, state.running = subject, None
        state.reconsider()
    may_search, began = process().scheduler.prepare_to_find(state, None), time.perf_counter()
    hit, trials = not state.needs_search, None
    if not hit and may_search and _is_ours_to_search(state, subject):
        trials = search_or_await(state, subject, launch)
    running = state.choose()  # raises CacheMiss in frozen mode
    state.count(running, hit)
    if running.tuned:
        subject.config = subject.configs[running.name]
    elif trials and trials.timings:  # none could be stored, and Triton would still launch one
        subject.config = min(trials.timings, key=lambda config: trials.timings[config][0])
    else:
        return None
    launch.conclude(subject.config, trials.timings if trials else _timings(state, subject), time.perf_counter() - began)
    return not trials


def _is_ours_to_search(state: ProblemState, subject: KernelSubject) -> bool:
    """No budget or tuning range applies, since Triton would make the same trials without us."""
    asked = window.switch_is_on() or state.policy in (TuningPolicy.SEARCH, TuningPolicy.SEARCH_DB_UPDATE)
    has_choice = not all(is_banned(name, state.stored.bans) for name in subject.configs)
    return asked and has_choice and capture.may_measure(subject.device)


def _choose_again(subject: KernelSubject, launch: Launch) -> None:
    """With no winner left, the kernel keeps its config, since the program does not expect trials at this launch."""
    state = process().problems.state(subject)
    process().problems.refresh(state)
    with subject.at(launch):
        if (running := state.choose()).tuned:
            subject.config = subject.configs[running.name]


def _timings(state: ProblemState, subject: KernelSubject) -> dict[Config, Sequence[float]]:
    """The record's times, in the form that Triton keeps."""
    trials = {trial.name: trial for trial in state.ranked()}
    return {
        config: [(trials[name].time_us + side * trials[name].spread_us) / 1e3 for side in (0, -1, 1)]
        if name in trials
        else [math.inf] * 3
        for name, config in subject.configs.items()
    }
