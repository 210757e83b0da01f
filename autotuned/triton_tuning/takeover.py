"""Putting the chooser in Triton's autotuner, and taking it out."""

import contextlib
import functools
import logging
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, ModuleType
from typing import Any

from autotuned.triton_tuning import internals
from autotuned.triton_tuning.chooser import Chooser
from autotuned.triton_tuning.import_watch import ImportWatch
from autotuned.triton_tuning.internals import Autotuner, Config

_log = logging.getLogger("autotuned")

UNKNOWN = "its autotuner is not one that this release knows, so kernels tune themselves in every process"
_FLAG = "cache_results"


def take_over(hide_from_dynamo: Callable[[CodeType], None]) -> contextlib.ExitStack:
    """Until the result is closed, kernels get their configs from us, whenever the program imports Triton."""
    undo = contextlib.ExitStack()

    def patch_if_known(module: ModuleType) -> None:
        if benchmark := internals.known_benchmark(module):
            undo.callback(_patch(module.Autotuner, benchmark, hide_from_dynamo))
        else:
            _log.info("Triton is left alone: %s", UNKNOWN)

    undo.callback(ImportWatch(internals.MODULE, patch_if_known).stop)
    return undo


def _patch(base: Any, benchmark: CodeType, hide_from_dynamo: Callable[[CodeType], None]) -> Callable[[], None]:
    """Returns the function that undoes it."""
    chooser, stock = Chooser(), base.check_disk_cache

    def is_ours(tuner: Autotuner) -> bool:
        """A subclass with trials of its own may need every rank to make them."""
        return type(tuner).check_disk_cache is check_disk_cache and type(tuner)._bench is base._bench

    @functools.wraps(stock)
    def check_disk_cache(tuner: Autotuner, tuning_key: Hashable, configs: Sequence[Config], bench_fn: Any) -> Any:
        if is_ours(tuner):
            is_known = getattr(bench_fn, "__code__", None) is benchmark
            if is_known and (cached := chooser.choose(tuner, tuning_key, configs, bench_fn)) is not None:
                return cached
            if not vars(tuner).get(_FLAG):
                bench_fn()
                return False
        return stock(tuner, tuning_key, configs, bench_fn)

    base.check_disk_cache = check_disk_cache
    hide_from_dynamo(base.check_disk_cache.__code__)
    # A property of the class also covers the kernels that exist already. Each keeps its own value underneath.
    base.cache_results = property(
        lambda tuner: is_ours(tuner) or vars(tuner).get(_FLAG, False),
        lambda tuner, value: vars(tuner).update({_FLAG: value}),
    )

    def undo() -> None:
        chooser.close()
        del base.cache_results
        if base.check_disk_cache is check_disk_cache:  # or another library has wrapped it, and must keep its wrapper
            base.check_disk_cache = stock

    return undo
