"""Python's side of the hook: loading it once it is built, and handing it routes."""

import contextlib
import ctypes
import itertools
import logging
import math
import time
import types
from array import array
from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import torch

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.dropin import optimizer_steps
from autotuned.dropin.hook.build import Build
from autotuned.dropin.hook.program import Program
from autotuned.dropin.platform import GPU, PLATFORMS
from autotuned.dropin.registration import Registration
from autotuned.dropin.route import CallRoute, StandIn
from autotuned.dropin.translation import PLANNERS, Light, links_of
from autotuned.runtime.process import SIGHTINGS, TABLE, Process, process
from autotuned.runtime.subject import LARGE_BYTES

_log = logging.getLogger("autotuned")

_LOOK_INTERVAL_S = 0.5
_MOST_BUILD_S = 120.0  # a build that takes longer is getting too little of the processors to disturb anything
_LEAST_BACKLOG_NS = 500_000  # a device that is less far behind the host counts as keeping up with it
_LONG_PAUSE_NS = 4_000_000  # of the host, after which a device that has caught up shows nothing
# hook.cpp's functions, each with the count of its arguments. All of those, and all results, are 64-bit integers.
_FUNCTIONS = {
    "set_up": 1, "hold": 1, "take_over": 1, "release": 0, "count_into": 2, "current_sighting": 0,
    "current_arguments": 0, "current_words": 0, "current_length": 0, "wants_stand_in": 1,
    "swap_current": 1, "publish": 3, "dropped": 0, "link": 3, "require_backlog": 2,
}  # fmt: skip


class Hook:
    def __init__(self) -> None:
        self.is_running = False
        self._library: Any = None
        self._registrations: Sequence[Registration] = ()
        self._waiting: list[Registration] = []  # those that the hook has yet to take over
        self._look_at = math.inf  # when to see whether the build has finished
        self._build_began: float | None = None
        self._process: Process | None = None
        self._kept: dict[int, object] = {}  # what the hook's routes point to, by each one's number
        self._counters: list[object] = []
        self._numbers = itertools.count(1)

    def adopt(self, registrations: Sequence[Registration], build: Build) -> None:
        """Take the place of these kernels now if the hook is built, else when it is."""
        self._registrations, self._waiting = registrations, list(registrations)
        if settings.get("AUTOTUNED_HOOK"):
            self._build, self._look_at = build, 0.0
            self.between_steps()
            if not self.is_running:  # a model may call no operator that Python takes
                torch.cuda._lazy_call(self._start_build)  # type: ignore[no-untyped-call]

    def between_steps(self) -> None:
        """Only now are light operators taken over, since no checkpointed block is waiting to be recomputed."""
        if time.monotonic() > self._look_at:
            self._take_over_if_built()
        if self.is_running and self._waiting:
            self._take_over(light=True)

    def release(self) -> None:
        self._look_at, self._registrations, self._waiting = math.inf, (), []
        if self.is_running:
            self._library.release()
            self.is_running = False

    def follow(self, current: Process) -> None:
        """Count into this process's ledger. Its first call also starts the build, which importing PyTorch must not."""
        if self.is_running and current is not self._process:
            self._process = current
            for registration in self._registrations:
                self._counters.append(current.ledger.counters[registration.operator.group])
                self._library.count_into(registration.number, id(self._counters[-1]))
        self._start_build()

    def is_being_built(self) -> bool:
        if self._build_began is None or self._look_at == math.inf:
            return False
        return time.monotonic() < self._build_began + _MOST_BUILD_S and self._build.is_running()

    def _start_build(self) -> None:
        if self._look_at < math.inf and self._build_began is None:
            self._build_began = time.monotonic()
            try:
                self._build.start()
            except (Error, OSError) as error:
                _log.info("the native hook can't be built: %s", error)
                self._look_at = math.inf

    def current_sighting(self) -> int | None:
        """That of the call which the hook is handing to Python on this thread, if it has made one."""
        if not self.is_running:
            if time.monotonic() > self._look_at:
                self._take_over_if_built()
            return None
        return SIGHTINGS.token_at(address) if (address := self._library.current_sighting()) else None

    def wants_stand_in(self) -> bool:
        """A capture keeps the stand-in that was warmed up for it, since cuDNN may not be able to plan then."""
        return self.is_running and bool(self._library.wants_stand_in(GPU.is_capturing()))

    def current_signature(self) -> bytes:
        return ctypes.string_at(self._library.current_words(), 8 * self._library.current_length())

    @contextlib.contextmanager
    def detached(self) -> Iterator[None]:
        """For a call whose settings have changed since the hook signed it."""
        current = self._library.swap_current(0) if self.is_running else 0
        try:
            yield
        finally:
            if current:
                self._library.swap_current(current)

    def publish(self, route: CallRoute | StandIn) -> None:
        """Have the hook run the later calls with the current one's signature."""
        count = self._library.current_arguments() if self.is_running else 0
        if count and (program := Program.of(route, count)):
            number, words = next(self._numbers), array("q", program.words)
            self._kept[number] = program.kept
            self._library.publish(words.buffer_info()[0], number, TABLE.capacity)
            while dropped := self._library.dropped():
                del self._kept[dropped]

    def _take_over_if_built(self) -> None:
        self._look_at = time.monotonic() + _LOOK_INTERVAL_S
        if not self._library:
            if not (path := self._build.library()):
                return
            try:
                self._library = _load(str(path))
            except (OSError, AttributeError) as error:
                _log.info("the native hook at %s can't be loaded, and will be built again: %s", path, error)
                with contextlib.suppress(OSError):
                    path.unlink()
                return
        if self._look_at == math.inf:  # another thread has done it meanwhile
            return
        self._look_at, self.is_running = math.inf, True
        # Python signs calls in its own way, so what it has seen tells the hook nothing. That holds only the first time.
        if not self._counters:
            SIGHTINGS.forgive()
        self._take_over(light=False)

    def _take_over(self, light: bool) -> None:
        due = [registration for registration in self._waiting if bool(registration.aten.light) == light]
        self._waiting, self._process = [other for other in self._waiting if other not in due], None
        for registration in filter(lambda registration: registration.is_on_top, due):
            aten = registration.aten
            place = -1 - PLANNERS.index(aten.name) if aten.links else self._build.operators.index(aten.name)
            traits = registration.platform is GPU, aten.is_forward, bool(aten.is_wrong_for), aten.masked_parts
            words = array(
                "q", [registration.number, place, *traits, bool(aten.stand_in), light, *(aten.light or Light())]
            )
            # The hook holds on to the Python kernel, and finds the one before it once that is out of the way.
            self._library.hold(words.buffer_info()[0])
            registration.remove()
            if not aten.links:
                self._library.take_over(registration.number)
        for planner in (registration for registration in due if registration.aten.links):
            self._link(planner)
        if started := process.if_made():
            self.follow(started)

    def _link(self, planner: Registration) -> None:
        """Fusion's kernels go on top of all the others."""
        self._library.require_backlog(_LEAST_BACKLOG_NS, _LONG_PAUSE_NS)
        links = links_of([each.aten for each in self._registrations if each.platform is planner.platform])
        for name, link in links.items() if settings.get("AUTOTUNED_FUSE") else ():
            words = array("q", link.words(name))
            self._library.link(self._build.links.index(name), words.buffer_info()[0], planner.number)


def _load(path: str) -> Any:
    library = ctypes.PyDLL(path)
    functions = types.SimpleNamespace()
    for name, count in _FUNCTIONS.items():
        function = getattr(library, f"autotuned_{name}")
        function.argtypes, function.restype = [c_int64] * count, c_int64
        setattr(functions, name, function)
    current_stream = None
    if GPU in PLATFORMS:
        gpu_library = ctypes.CDLL("libtorch_hip.so" if GPU.name == "rocm" else "libtorch_cuda.so")
        current_stream = ctypes.cast(gpu_library.aoti_torch_get_current_cuda_stream, c_void_p).value
    addresses = [
        id(SIGHTINGS),
        *SIGHTINGS.functions(),
        TABLE.epoch_address,
        SIGHTINGS.step_address,
        ctypes.addressof(optimizer_steps.forward_has_run),
    ]
    shared = array("q", [*addresses, current_stream or 0, LARGE_BYTES])
    functions.set_up(shared.buffer_info()[0])
    return functions


HOOK = Hook()
