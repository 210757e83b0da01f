"""Under torch.compile, Inductor leaves us the chains of channels-last batch norms that we run faster."""

import contextlib
from importlib import import_module
from types import ModuleType

from autotuned.base import settings
from autotuned.triton_tuning.import_watch import ImportWatch


def custom_passes() -> contextlib.ExitStack:
    """Until the result is closed, Inductor has our passes, unless the program's own are in their place."""
    undo = contextlib.ExitStack()

    def remove(config: ModuleType, slot: str, ours: object) -> None:
        if isinstance(getattr(config, slot), type(ours)):
            setattr(config, slot, None)

    def add(config: ModuleType) -> None:
        passes = getattr(import_module(f"{__name__}.passes"), "PASSES", {})  # none yet if that is what imports Inductor
        if not any(getattr(config, slot) for slot in passes):
            for slot, ours in passes.items():
                setattr(config, slot, ours)
                undo.callback(remove, config, slot, ours)

    if settings.get("AUTOTUNED_FUSE"):
        undo.callback(ImportWatch("torch._inductor.config", add).stop)
    return undo
