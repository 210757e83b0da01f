"""A store for one benchmark, so that the user's own is neither read nor filled."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_store(kept: Path | None = None) -> Iterator[Path]:
    """Point this process and its children at `kept` or a temporary directory, and stop its daemon afterwards."""
    with tempfile.TemporaryDirectory() as temporary:
        directory = kept or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        os.environ["AUTOTUNED_DIR"] = str(directory / "store")
        for name in ("AUTOTUNED_REMOTE", "AUTOTUNED_SNAPSHOT", "AUTOTUNED_FROZEN"):
            os.environ.pop(name, None)
        try:
            yield directory
        finally:
            if started := sys.modules.get("autotuned.runtime.process"):
                started.shut_down()
            environment = os.environ | {"AUTOTUNED_DIR": str(directory / "store")}
            subprocess.run([sys.executable, "-m", "autotuned.daemon", "stop"], capture_output=True, env=environment)
