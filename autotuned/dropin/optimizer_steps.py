"""Optimizer steps as the tuner's steps."""

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from autotuned.dropin.platform import C
from autotuned.runtime.tuner import started

forward_has_run = False  # since the last step, so that several optimizers make one step


def in_backward() -> bool:
    return bool(C._current_graph_task_id() != -1)


def note_forward() -> None:
    global forward_has_run
    forward_has_run = not in_backward()  # where checkpointing repeats it


def count_optimizer_steps() -> RemovableHandle:
    return register_optimizer_step_post_hook(torch._disable_dynamo(_after_optimizer_step))  # type: ignore[attr-defined]


def _after_optimizer_step(*_: object) -> None:
    global forward_has_run
    if forward_has_run and not in_backward():
        forward_has_run = False
        if (tuner := started()) and not tuner.program_steps:
            tuner.step(may_defer=torch.cuda.is_initialized())  # type: ignore[no-untyped-call]
