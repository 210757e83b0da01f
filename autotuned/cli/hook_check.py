"""What `autotuned doctor` says of the PyTorch drop-in's native hook, and `--build`."""

import importlib.util
from collections.abc import Iterator

from autotuned.base import settings
from autotuned.base.errors import Error
from autotuned.cli.checkup import Finding

_SECTION, _NAME = "PyTorch drop-in", "hook"
_FROM_PYTHON = "calls go through Python, which costs each about 20 us"


def findings(builds: bool) -> Iterator[Finding]:
    if importlib.util.find_spec("torch") is None:
        if builds:
            yield Finding(_SECTION, _NAME, "failed", "it is built for the installed PyTorch, and there is none")
        return
    try:
        yield _finding(builds)
    except (Error, ImportError, OSError) as error:
        yield Finding(_SECTION, _NAME, "failed", str(error))


def _finding(builds: bool) -> Finding:
    from autotuned.dropin.install import hook_build
    from autotuned.operators.registry import OPERATORS

    build = hook_build(OPERATORS.values())
    if builds:
        build.start(wait=True)
    if not settings.get("AUTOTUNED_HOOK"):
        return Finding(_SECTION, _NAME, "absent", f"AUTOTUNED_HOOK is off, so {_FROM_PYTHON}")
    if library := build.library():
        return Finding(_SECTION, _NAME, "ok", f"native, at {library}")
    if obstacle := build.obstacle():
        return Finding(_SECTION, _NAME, "failed" if builds else "warning", f"{_FROM_PYTHON}: {obstacle}")
    cure = f"the first job builds it, and meanwhile {_FROM_PYTHON}; `autotuned doctor --build` does so now"
    return Finding(_SECTION, _NAME, "failed" if builds else "absent", cure)
