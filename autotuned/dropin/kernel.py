"""What the dispatcher calls for one ATen operator on one platform, until the native hook is there and on its misses."""

import functools
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import has_torch_function

from autotuned.base import settings as our_settings
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError, DeviceLost
from autotuned.core.operator import Operator
from autotuned.dropin import optimizer_steps
from autotuned.dropin.hook.bridge import HOOK
from autotuned.dropin.platform import CPU, GPU, C, Platform, is_watched, overload_of
from autotuned.dropin.route import CallRoute, StandIn, spliced
from autotuned.dropin.signatures import Settings
from autotuned.dropin.translation import AtenKernel, Declined, Derived, Translation
from autotuned.runtime import declined
from autotuned.runtime.payoff import Recurrence
from autotuned.runtime.process import SIGHTINGS, TABLE, process
from autotuned.search.vetting import is_measuring

_log = logging.getLogger("autotuned")

_DECLINED = Translation((), ())


class Kernel:
    def __init__(self, number: int, operator: Operator, platform: Platform, aten: AtenKernel) -> None:
        self.number, self.operator, self.platform, self.aten = number, operator, platform, aten
        self._defaults = [(one.name, one.default_value) for one in overload_of(aten.name)._schema.arguments]

    def __call__(self, given: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
        # A subclass of Tensor has seen the call already, and may refuse those that we make.
        if has_torch_function((*spliced(given), *named.values())):
            with C.DisableTorchFunction():
                return self(given, named)
        if self.aten.is_forward:
            optimizer_steps.forward_has_run.value = 1
        # The dispatcher leaves out trailing ones that are defaults.
        arguments = (*given, *[named.get(*default) for default in self._defaults[len(given) :]])
        stock, token = self.platform.stock(self.aten.name), HOOK.current_sighting()
        # The kernels that a search times call light operators in their turn.
        if is_watched(spliced(arguments)) or (self.aten.light and is_measuring()):
            return stock(*arguments)
        if token is not None and self.aten.stand_in and HOOK.wants_stand_in():
            return self._stand_in(self.aten.stand_in(*arguments), token, arguments)
        try:
            signature, settings = self._sign(arguments)
        except Exception:  # such as a tensor whose storage is gone, of which PyTorch's kernel will complain
            return stock(*arguments)
        route: CallRoute | None = TABLE.routes.get(signature)
        if token is None and not (route and route.is_settled):
            began, (token, wakes) = time.monotonic(), SIGHTINGS.sight(signature, route is not None)
            # Neither a right result nor a repeatable one may depend on how often the call has been seen.
            may_be_wrong = self.aten.is_wrong_for and not any(argument is False for argument in arguments)
            is_decisive = may_be_wrong or (settings.repeatable and self.platform is GPU)
            if not wakes and (route or not is_decisive):
                results = self._run(route, arguments) if route else stock(*arguments)
                self._note_stock_call(token, began, () if route else arguments)
                return results
        if route is None and self._has_asked_for_determinism(settings):
            with HOOK.detached():
                return stock(*arguments) if self.aten.light else self(given, named)
        if token is not None:
            SIGHTINGS.note_planned(token)
        is_new, route = route is None, route or self.plan(signature, settings, arguments)
        if route is None:
            return stock(*arguments)
        if token is not None:
            route.wake(self._recurrence(token))
        results = self._run(route, arguments)
        if is_new:
            SIGHTINGS.note_lookup(any(part.state.stored.record for part in route.parts))
        HOOK.publish(route)
        return results

    def plan(self, signature: bytes, settings: Settings, arguments: tuple[Any, ...]) -> CallRoute | None:
        """A call that can't be planned is declined, so that any error comes from PyTorch. None means: try again."""
        epoch, route = TABLE.epoch, CallRoute(self.operator, self.aten, _DECLINED, arguments, settings)
        try:
            if not settings.enabled:
                raise Declined("its vendor's library is turned off")
            # Workers meet ever new sizes, and would search beside each other.
            if torch.utils.data.get_worker_info():
                raise Declined("this is a DataLoader's worker")
            HOOK.follow(process())
            if self.aten.probes and GPU.is_capturing():  # the probe would become part of the graph
                return None
            translation = self._translate(settings, arguments)
            route = CallRoute(self.operator, self.aten, translation, arguments, settings)
        except (MemoryError, torch.OutOfMemoryError):
            return None
        except BackendError as error:
            _warn_once(str(error))
        except (Declined, ArgumentError, ArgumentTypeError, RuntimeError, IndexError, TypeError, ValueError) as reason:
            if "allocate" in str(reason):  # PyTorch's only sign that the host is out of memory
                return None
            _log.debug("a call of %s is left to PyTorch: %s", self.aten.name, reason)
            declined.note(self.aten.name, reason)
        if TABLE.epoch == epoch:
            TABLE.remember(signature, route)
        return route

    def _recurrence(self, token: int) -> Recurrence:
        """On the CPU nothing repays a search while the hook's compiler runs, which would falsify the times."""
        recurrence = Recurrence(*SIGHTINGS.recurrence(token))
        return recurrence._replace(host_s=0.0) if self.platform is CPU and HOOK.is_being_built() else recurrence

    def _stand_in(self, results: Sequence[Derived | None] | None, token: int, arguments: tuple[Any, ...]) -> Any:
        stock = self.platform.stock(self.aten.name)
        self._note_stock_call(token, time.monotonic(), arguments)
        if not results:
            return stock(*arguments)
        HOOK.publish(stand_in := StandIn(results))
        return stand_in.run(arguments, stock)

    def _note_stock_call(self, token: int, began: float, uncounted: tuple[Any, ...]) -> None:
        """`uncounted` are the arguments of a call that has no route to count its problems."""
        masked = self.aten.masked_parts
        problems = (sum(uncounted[-1][:masked]) if masked else 1) if uncounted else 0
        SIGHTINGS.note_stock_call(token, began, process().ledger.counters[self.operator.group], problems)

    def _sign(self, arguments: tuple[Any, ...]) -> tuple[bytes, Settings]:
        if self.aten.light:
            signature = HOOK.current_signature()
            return signature, Settings.of(signature)
        settings = self.platform.settings(arguments)
        return TABLE.sign(settings.header(self.number), arguments, torch.Tensor), settings

    def _translate(self, settings: Settings, arguments: tuple[Any, ...]) -> Translation:
        probed = [self.platform.stock(self.aten.name)(*arguments)] if self.aten.probes else []
        return self.aten.translate(settings, *probed, *arguments)

    def _run(self, route: CallRoute, arguments: tuple[Any, ...]) -> Any:
        stock = self.platform.stock(self.aten.name)
        try:
            return route.run(arguments, stock)
        except (ArgumentError, BackendError) as error:
            if isinstance(error, DeviceLost) or any(part.stock_is_wrong for part in route.parts):
                raise
            _warn_once(str(error))
        return stock(*arguments)

    def _has_asked_for_determinism(self, settings: Settings) -> bool:
        """Our flag holds for PyTorch's kernels too. Other threads see PyTorch's switch, so it is left on."""
        if self.platform is GPU and not settings.deterministic and our_settings.get("FLAGS_cudnn_deterministic"):
            C._set_cudnn_deterministic(True)
            return True
        return False


@functools.lru_cache(maxsize=100)
def _warn_once(cause: str) -> None:
    _log.warning("PyTorch's kernel runs instead of a tuned one: %s", cause)
