"""Planning the calls that never reached Python, for `settle`, `choices` and `tune --seen`."""

import math
import time
from collections.abc import Sequence

from autotuned.dropin.kernel import Kernel
from autotuned.dropin.platform import C
from autotuned.dropin.signatures import Settings, kernel_number, recreate
from autotuned.runtime.process import SIGHTINGS, process


def catch_up(kernels: Sequence[Kernel], limit_s: float) -> None:
    """The most called go first. Winners are loaded only if there is no time limit."""
    deadline = time.monotonic() + limit_s
    for calls, token, signature in sorted(SIGHTINGS.unplanned(), reverse=True):
        if time.monotonic() > deadline:
            return
        if (kernel := kernels[kernel_number(signature)]).aten.is_choice:
            continue
        with C._DisableTorchDispatch(), C.DisableTorchFunction():
            try:
                arguments = recreate(signature)
            except RuntimeError:  # there is no memory for its tensors now
                continue
            route = kernel.plan(signature, Settings.of(signature), arguments)
        SIGHTINGS.note_planned(token)
        for state in (part.state for part in route.parts) if route else ():
            state.calls += calls
            process().problems.refresh(state)
            if not state.stored.record:
                process().reporter.note_untuned(state)
            if limit_s == math.inf or not state.stored.record:
                state.choose()
