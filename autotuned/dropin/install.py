"""Putting our kernels in PyTorch's dispatcher, and taking them out."""

import atexit
import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from autotuned.base import settings, validate
from autotuned.base.errors import BackendError
from autotuned.core.operator import Operator
from autotuned.dropin import optimizer_steps as steps
from autotuned.dropin.platform import platforms
from autotuned.dropin.summary import print_summary
from autotuned.runtime import capture
from autotuned.runtime.flags import set_flags

_SWITCH = "FLAGS_use_autotune"

_lock = threading.RLock()
_installed: contextlib.ExitStack | None = None
_switch_before: bool | None = None


def enable(operators: Iterable[Operator], search: bool) -> None:
    """Take over the operators that we tune, and set the switch to `search`. Without it, stored winners still run."""
    global _switch_before
    search = validate.boolean("search", search)
    with _lock:
        install(operators)
        if _switch_before is None:
            _switch_before = settings.get(_SWITCH)
        set_flags({_SWITCH: search})


def disable() -> None:
    """Give PyTorch its kernels back, and return the switch to what it was before `enable`."""
    global _installed, _switch_before
    with _lock:
        if _installed:
            _installed.close()
        if _switch_before is not None:
            set_flags({_SWITCH: _switch_before})
        _installed = _switch_before = None


def install(operators: Iterable[Operator]) -> None:
    global _installed
    if not hasattr(torch.library, "get_kernel"):
        raise BackendError(f"the drop-in needs PyTorch 2.9 or later, and this is {torch.__version__}")
    settings.check_environment()
    with _lock, contextlib.ExitStack() as undo:
        if _installed:
            return
        library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        undo.callback(library._destroy)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for operator, key, kernel in _kernels(operators):
                library.impl(operator, _hidden_from_dynamo(kernel), key)  # type: ignore[no-untyped-call]
        undo.callback(steps.count_optimizer_steps().remove)
        capture.detectors.append(_is_capturing)
        undo.callback(capture.detectors.remove, _is_capturing)
        atexit.unregister(print_summary)
        atexit.register(print_summary)
        _installed = undo.pop_all()


def _kernels(operators: Iterable[Operator]) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    for platform in platforms():
        for module in (operator.module("aten") for operator in operators if operator.in_dropin):
            for operator, kernel in module.kernels(platform).items():
                yield operator, platform.key, kernel


def _hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Where torch.compile leaves code to run eagerly, it would try to compile our frames.

    This is what torch.compiler.disable does, without importing Dynamo or adding to a call.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
