"""What `autotuned doctor` says of Triton."""

import importlib.util
from collections.abc import Iterator

from autotuned.cli.checkup import Finding
from autotuned.triton_tuning import internals
from autotuned.triton_tuning.takeover import UNKNOWN

_SECTION, _NAME = "PyTorch drop-in", "triton"


def findings() -> Iterator[Finding]:
    if importlib.util.find_spec("triton") is None:
        return
    try:
        is_known = internals.known_benchmark(importlib.import_module(internals.MODULE))
    except Exception as error:
        yield Finding(_SECTION, _NAME, "warning", f"its autotuner can't be imported: {error}")
        return
    version = importlib.import_module("triton").__version__
    if is_known:
        yield Finding(_SECTION, _NAME, "ok", f"{version}, whose autotuned kernels share the store")
    else:
        yield Finding(_SECTION, _NAME, "warning", f"{version} is left alone: {UNKNOWN}")
