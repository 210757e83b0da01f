"""What jobs and commands tell their user of a daemon's status."""

from collections.abc import Mapping
from typing import Any

from autotuned.cache.location import remote_name

UNSAVED = "new records are kept only in memory"


def troubles(status: Mapping[str, Any], wanted_remote: str | None) -> list[str]:
    found = list(status.get("warnings", ()))
    if wanted_remote and status.get("remote") != remote_name(wanted_remote):
        found.append(
            f"AUTOTUNED_REMOTE is {remote_name(wanted_remote)}, but the running daemon's remote is "
            f"{status.get('remote') or 'none'}; run `autotuned-daemon stop`, and the next one will take yours"
        )
    return found
