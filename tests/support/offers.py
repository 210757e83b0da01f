"""Plans from what a family offers."""

import contextlib

from autotuned.base.errors import BackendError


def first_built(family, task, candidates):
    """A detail and its plan. A vendor's heuristics also name kernels that it then refuses to build."""
    for candidate in candidates:
        with contextlib.suppress(BackendError):
            return candidate.detail, family.build(task, candidate.detail, {})
    raise AssertionError(f"{family.name} built nothing for {task.computation}")
