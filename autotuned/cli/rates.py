"""A job's counts, added up over its groups."""

from autotuned.cache.statistics import Usage
from autotuned.cache.usage import GroupUsage


def overall(usage: Usage) -> GroupUsage:
    return sum(usage.totals.values(), GroupUsage())


def by_step(usage: Usage) -> dict[int, GroupUsage]:
    return {step: sum(groups.values(), GroupUsage()) for step, groups in usage.steps.items()}


def tuned_rate(counts: GroupUsage) -> float:
    return counts.tuned / max(counts.calls, 1)


def hit_rate(counts: GroupUsage) -> float:
    return counts.hits / max(counts.calls, 1)
