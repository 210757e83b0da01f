"""Putting our kernels in PyTorch's dispatcher, and taking them out."""

import atexit
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from types import CodeType
from typing import Any

import torch

from autotuned.base import settings, validate
from autotuned.base.errors import BackendError
from autotuned.core.operator import Operator
from autotuned.dropin import optimizer_steps
from autotuned.dropin.catch_up import catch_up
from autotuned.dropin.hook.bridge import HOOK
from autotuned.dropin.hook.build import Build
from autotuned.dropin.kernel import Kernel
from autotuned.dropin.platform import CPU, GPU, PLATFORMS, Platform
from autotuned.dropin.registration import Registration
from autotuned.dropin.summary import print_summary
from autotuned.dropin.translation import links_of
from autotuned.runtime import capture
from autotuned.runtime.flags import set_flags
from autotuned.runtime.process import catch_ups
from autotuned.triton_tuning.takeover import take_over

_SWITCH = "FLAGS_use_autotune"

_lock = threading.RLock()
_installed: contextlib.ExitStack | None = None
_switch_before: bool | None = None
_kernels: list[Kernel] = []
_is_dictated = False


def enable(operators: Collection[Operator], search: bool) -> contextlib.ExitStack:
    """Take over the operators that we tune, and set the switch to `search`. Closing the result undoes just that."""
    global _switch_before
    search, undo = validate.boolean("search", search), contextlib.ExitStack()
    with _lock:
        if _is_dictated:
            return undo
        undo.callback(functools.partial(set_flags, {_SWITCH: settings.get(_SWITCH)}) if _installed else disable)
        install(operators)
        if _switch_before is None:
            _switch_before = settings.get(_SWITCH)
        set_flags({_SWITCH: search})
    return undo


def disable() -> None:
    """Give PyTorch its kernels back, and return the switch to what it was before `enable`."""
    with _lock:
        if not _is_dictated:
            _uninstall()


def dictate(operators: Collection[Operator]) -> None:
    """For `autotuned bench`: take just these operators, perhaps none, whatever the script enables or disables."""
    global _is_dictated
    with _lock:
        _is_dictated = True
        _uninstall()
        if operators:
            install(operators)


def _uninstall() -> None:
    global _installed, _switch_before
    if _installed:
        _installed.close()
    if _switch_before is not None:
        set_flags({_SWITCH: _switch_before})
    _installed = _switch_before = None


def kernels_of(operators: Iterable[Operator], platforms: Sequence[Platform] = PLATFORMS) -> list[Kernel]:
    found = [
        (operator, platform, aten)
        for operator in operators
        for platform in platforms
        if platform.name in operator.platforms
        for aten in operator.module("aten").kernels(platform)
    ]
    return [Kernel(number, *parts) for number, parts in enumerate(found)]


def hook_build(operators: Iterable[Operator]) -> Build:
    atens = [kernel.aten for kernel in kernels_of(operators, [CPU, GPU])]
    return Build({aten.name for aten in atens if not aten.links}, links_of(atens))


def install(operators: Collection[Operator]) -> None:
    global _installed
    if not hasattr(torch.library, "get_kernel"):
        raise BackendError(f"the drop-in needs PyTorch 2.9 or later, and this is {torch.__version__}")
    settings.check_environment()
    with _lock, contextlib.ExitStack() as undo:
        if _installed:
            return
        if not catch_ups:
            _kernels.extend(kernels_of(operators))
            catch_ups.append(functools.partial(catch_up, _kernels))
            atexit.register(print_summary)
        registrations = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for kernel in _kernels:
                kernel.platform.find_stock(kernel.aten.name)
                registrations.append(
                    Registration(kernel.number, kernel.operator, kernel.platform, kernel.aten, _entry_point(kernel))
                )
                undo.callback(registrations[-1].remove)
                undo.enter_context(kernel.aten.companion())
        HOOK.adopt(registrations, hook_build(operators))
        undo.callback(HOOK.release)
        undo.callback(optimizer_steps.count_optimizer_steps(HOOK.between_steps).remove)
        capture.detectors.append(GPU.is_capturing)
        undo.callback(capture.detectors.remove, GPU.is_capturing)
        undo.enter_context(take_over(_hide_from_dynamo))
        _installed = undo.pop_all()


def _entry_point(kernel: Kernel) -> Callable[..., Any]:
    def run(*arguments: Any, **named: Any) -> Any:
        return kernel(arguments, named)

    _hide_from_dynamo(run.__code__)
    return run


def _hide_from_dynamo(code: CodeType) -> None:
    # Where torch.compile leaves code to run eagerly, it would try to compile our frames. This is what
    # torch.compiler.disable does, without importing Dynamo or adding to a call.
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
