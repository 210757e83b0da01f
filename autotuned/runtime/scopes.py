"""Which tuning policy holds for a call: a `with` block's, else the handle's, else the environment's."""

import os
from dataclasses import dataclass, field

from autotuned.base import settings
from autotuned.base.policy import TuningPolicy
from autotuned.core.device import Device


@dataclass(eq=False)
class Scope:
    """One setting of a policy. "Search again" happens once for each problem within it."""

    policy: TuningPolicy
    redone: set[bytes] = field(default_factory=set)


blocks: list[Scope] = []  # process-wide, so that a block covers the backward pass's threads
_environment: dict[str | None, Scope] = {}


def in_force(device: Device, handle: Scope | None) -> Scope:
    for scope in (*blocks[-1:], handle):
        if scope and scope.policy != TuningPolicy.NONE:
            return scope
    variable = device.policy_variable
    if variable not in _environment:
        policy = settings.get("AUTOTUNED_POLICY")
        if policy == TuningPolicy.NONE and variable and (value := os.environ.get(variable, "").strip()):
            policy = settings.parse(variable, value, settings.parse_policy)
        _environment[variable] = Scope(policy)
    return _environment[variable]


def any_policy() -> bool:
    """Whether some call may have a policy other than NONE, leaving handles aside."""
    set_ones = settings.get("AUTOTUNED_POLICY"), *(scope.policy for scope in (*blocks[-1:], *_environment.values()))
    return any(policy != TuningPolicy.NONE for policy in set_ones) or "MIOPEN_FIND_ENFORCE" in os.environ


def forget_environment() -> None:
    _environment.clear()
