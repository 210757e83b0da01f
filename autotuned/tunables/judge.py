"""Whether a config gives what the default gives, on copies of one call's arguments."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from autotuned.core.device import Device
from autotuned.runtime.tensors.frameworks import Framework, framework_of
from autotuned.tunables.arguments import Call, Path
from autotuned.tunables.captures import with_its_arrays
from autotuned.tunables.outputs import Outputs, disagreement, outputs
from autotuned.tunables.scratch import CannotCopy, Scratch


class _Outcome(NamedTuple):
    result: Outputs
    changes: dict[Path, Outputs]

    def is_finite(self) -> bool:
        arrays = (array for group in (self.result, *self.changes.values()) for array, _ in group)
        return all(np.isfinite(array).all() for array in arrays if array.dtype.kind in "fc")


class Judge:
    """The first config that runs without raising is the reference for the others. Raises CannotCopy."""

    def __init__(
        self, call: Call, device: Device, configs: Mapping[str, Mapping[str, Any]], valid: Callable[[str, Call], bool]
    ) -> None:
        self._device, self._configs, self._valid = device, configs, valid
        self.framework: Framework = framework_of(type(next(iter(call.arrays()), None)))
        self.reference: str | None = None
        with self.on_device():
            self.scratch = Scratch(Call(with_its_arrays(call.function), call.args, call.kwargs))
            # On zeros or ones, a wrong config easily agrees with the default.
            self._varied = self.scratch.varied()
        self._wanted: dict[Scratch, _Outcome] = {}

    @contextlib.contextmanager
    def on_device(self) -> Iterator[None]:
        with self._device.outside_capture(), self.framework.searching(self._device):
            yield

    def fault(self, name: str) -> str | None:
        """How the config differs from the reference. Call it `on_device`. It raises what the config raises."""
        if self.reference is None:
            self._wanted[self.scratch], self.reference = self._run(name, self.scratch), name
            self._try_varied(name)
            return None
        for scratch, wanted in self._wanted.items():
            if scratch is self._varied and not self._valid(name, scratch.original_call):
                continue
            got = self._run(name, scratch)
            paths = list(wanted.changes | got.changes)
            if fault := disagreement(_flat(got, paths, scratch), _flat(wanted, paths, scratch)):
                on = " when constant arrays are filled with random values" if scratch is self._varied else ""
                return f"disagrees with {self.reference}: {fault}{on}"
        return None

    def _try_varied(self, name: str) -> None:
        """Random values count only if the reference can make sense of them."""
        if not (varied := self._varied):
            return
        try:
            if self._valid(name, varied.original_call) and (outcome := self._run(name, varied)).is_finite():
                self._wanted[varied] = outcome
        except CannotCopy:
            raise
        except Exception:
            self._device.synchronize()  # raises if the error was a sticky one

    def _run(self, name: str, scratch: Scratch) -> _Outcome:
        scratch.restore()
        try:
            with np.errstate(all="ignore" if scratch is self._varied else None):
                result = scratch.call.run(self._configs[name])
        finally:
            changes = scratch.changes()  # a config that raises may have written something first
        return _Outcome(list(outputs(result)), {path: list(outputs(value)) for path, value in changes.items()})


def _flat(outcome: _Outcome, paths: list[Path], scratch: Scratch) -> Outputs:
    """The result, and then what the arguments hold at each of `paths`, whether or not this config changed it."""
    held = (outcome.changes[path] if path in outcome.changes else outputs(scratch.original(path)) for path in paths)
    return [*outcome.result, *(output for group in held for output in group)]


def raised(error: Exception) -> str:
    return f"raised {type(error).__name__}: {error}"[:500]
