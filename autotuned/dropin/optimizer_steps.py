"""An optimizer's steps as ours."""

import ctypes
from collections.abc import Callable

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from autotuned.dropin.platform import C
from autotuned.runtime.process import process

# Since the last step, so that several optimizers make one step. The native hook sets it too.
forward_has_run = ctypes.c_int(0)
has_trained = False  # whether any optimizer has taken a step


def in_backward() -> bool:
    return bool(C._current_graph_task_id() != -1)


def count_optimizer_steps(after_each: Callable[[], None]) -> RemovableHandle:
    def after_optimizer_step(*_: object) -> None:
        global has_trained
        has_trained = True
        if in_backward():
            return
        after_each()
        if forward_has_run.value:
            forward_has_run.value = 0
            if (started := process.if_made()) and not started.program_steps:
                started.step(may_defer=True)

    return register_optimizer_step_post_hook(torch._disable_dynamo(after_optimizer_step))  # type: ignore[attr-defined]
