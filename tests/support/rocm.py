"""The stand-in for HIP with the MIOpen double, compiled on first use and chosen through the two library settings."""

import ctypes
import os
import subprocess
from collections import Counter
from pathlib import Path

from autotuned.base.caching import PerProcess
from autotuned.devices import registry

SOURCES = [path for part in ("hip", "double") for path in (Path(__file__).parents[1] / "rocm" / part).glob("*.c")]
# Under `make miopen`, the folder with the real MIOpen, which is then this process's rocm:0.
REAL_MIOPEN = os.environ.get("REAL_MIOPEN")
SETTINGS = ("AUTOTUNED_HIP_LIBRARY", "AUTOTUNED_MIOPEN_LIBRARY")


def compiled(tmp_path_factory, old_release=False):
    """`old_release` lacks the tuning policy, find mode, TF32, NHWC batch norm and a plain copy."""
    path = tmp_path_factory.getbasetemp() / f"libdouble{int(old_release)}.so"
    if path.exists():
        return path
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-D_GNU_SOURCE", f"-DOLD_RELEASE={int(old_release)}", "-Wl,-Bsymbolic"]
    subprocess.run(["cc", *flags, *SOURCES, "-o", path, "-lm", "-pthread"], check=True)
    return path


def select(monkeypatch, path):
    """Make `path` the HIP and the MIOpen of this test and of the processes that it starts."""
    for name in SETTINGS:
        monkeypatch.setenv(name, os.fspath(path))
    monkeypatch.setattr(registry, "_opened", PerProcess(dict))


def parse_report(text):
    return Counter({name: int(count) for count, name in (line.split(" ", 1) for line in text.splitlines())})


class StandIn:
    """The stand-in for HIP as loaded in this process, with the double if that is part of it."""

    def __init__(self, path):
        self.path = path
        self.library = ctypes.CDLL(os.fspath(path))
        self.library.stand_in_report.restype = ctypes.c_char_p
        self._before = Counter()
        self.events()

    def events(self):
        """How each count has changed since this was last asked. "live ..." counts objects made less those freed."""
        change = parse_report(self.library.stand_in_report().decode())
        now = change.copy()
        change.subtract(self._before)
        self._before = now
        return change
