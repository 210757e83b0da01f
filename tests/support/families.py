"""The families that serve a computation, whichever operator or device has them."""

from autotuned.core.families import build_first, serving
from autotuned.core.plan import Task
from autotuned.operators.registry import OPERATORS


def all_families(device):
    present = [operator for operator in OPERATORS.values() if device.platform in operator.platforms]
    return [*(family for operator in present for family in operator.families(device)), *device.passes]


def own_families(device):
    """Without the rewrites."""
    return [family for family in all_families(device) if "rewrites" not in type(family).__module__]


def families_for(computation, device):
    return serving(own_families(device), computation)


def first_plan(computation, device):
    return build_first(own_families(device), Task(computation, device), {})
