"""Finding the steps of a script that knows nothing of us."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from autotuned.dropin.optimizer_steps import in_backward

OPTIMIZER_STEP = "an optimizer step"
_CALLS_TO_LEAD = 3


def _uncompiled(method: Callable[..., None]) -> Any:
    """Out of torch.compile's sight. PyTorch sets an attribute on what it is given, which a method can't take."""
    return torch._disable_dynamo(lambda *arguments: method(*arguments))  # type: ignore[attr-defined]


class StepFinder:
    """A step is one of the first optimizer to take any. Until then, it is a call of the first model that recurs.

    `on_step` gets those words, so it can tell when the meaning has changed.
    """

    def __init__(self, on_step: Callable[[str], None]) -> None:
        self._on_step = _uncompiled(on_step)
        self._optimizer: weakref.ref[object] | None = None
        self._calls, self._inner = Counter[int](), set[int]()
        self._discovery = nn.modules.module.register_module_forward_pre_hook(self._before_any_module)
        # Not a hook after the step: the drop-in has one there, and can't remove it while PyTorch goes through them.
        register_optimizer_step_pre_hook(_uncompiled(self._before_optimizer_step))

    def _before_optimizer_step(self, optimizer: object, *_: object) -> None:
        if in_backward():
            return
        if self._optimizer is None or self._optimizer() is None:
            self._optimizer = weakref.ref(optimizer)
            self._discovery.remove()
        if self._optimizer() is optimizer:
            self._on_step(OPTIMIZER_STEP)

    def _before_any_module(self, module: nn.Module, _: object) -> None:
        if torch.compiler.is_compiling() or id(module) in self._inner:
            return
        # Transforms and losses are modules too, but have no parameters.
        if next(module.parameters(), None) is None or torch.utils.data.get_worker_info():
            return
        self._inner.update(id(inner) for inner in module.modules() if inner is not module)
        self._calls[id(module)] += 1
        if self._calls[id(module)] == _CALLS_TO_LEAD:
            self._discovery.remove()  # it slows every module, which would be part of the measured steps
            self._follow(module)

    def _follow(self, model: nn.Module) -> None:
        """Through its class, since a hook on the model would go into its copies and into the files that hold it."""
        kind: Any = type(model)
        call, words = kind.__call__, f"a call of {kind.__name__}"

        def counted_call(module: nn.Module, /, *arguments: Any, **options: Any) -> Any:
            if not torch.compiler.is_compiling() and module is model and self._optimizer is None:
                self._on_step(words)
            return call(module, *arguments, **options)

        kind.__call__ = counted_call
