"""The store, as every command opens it."""

import contextlib
from collections.abc import Iterator

from autotuned.cache.admin import Admin
from autotuned.cli.output import note

HOW_JOBS_REPORT = (
    "a PyTorch script tells of its problems only when it runs with FLAGS_use_autotune=1, "
    "and with this command's user and AUTOTUNED_DIR"
)


@contextlib.contextmanager
def open_store() -> Iterator[Admin]:
    """At the end, the remote gets what was written, and the user hears of anything that makes the result doubtful."""
    with Admin() as admin:
        yield admin
        admin.await_remote()
        for trouble in admin.troubles():
            note(f"Warning: {trouble}")
