"""What the samples of format 1 hold."""

import dataclasses
from pathlib import Path

from autotuned.cache import admin
from autotuned.cache.key import Key
from autotuned.cache.record import Coverage, Record, Stored, Trial
from tests.support.daemons import connected, eventually

SAMPLES = Path(__file__).parent.parent / "cache" / "format1"
_PROBLEM = {
    "input": (8, 64, 56, 56),
    "weight": (64, 64, 3, 3),
    "stride": (1, 1),
    "padding": (1, 1),
    "dilation": (1, 1),
    "groups": 1,
    "transposed": False,
    "output_padding": (0, 0),
    "dtype": "float16",
    "layout": "NHWC",
    "direction": "forward",
    "allow_tf32": True,
    "bias": False,
    "activation": None,
    "scale": 1.0,
    "side_input": False,
}
KEY = Key("conv", _PROBLEM, "A made-up GPU", "cudnn 9.19.0", alignment=16, version=1)
REMOVED_KEY = dataclasses.replace(KEY, deterministic=True)
_TRIALS = (
    Trial("cudnn/eng1", 20.5, 0.25, 8.0, 4096),
    Trial("cudnn/eng2", 31.0, 0.5, 7.5),
    Trial("cudnn/eng3", rejected="wrote past its output"),
    Trial("torch/2.13", 25.0, 0.5, 12.0, stock=True),
)
_COVERAGE = Coverage(frozenset({"cudnn", "torch"}), 1 << 32)
STORED = Stored(
    Record(KEY, 2, _COVERAGE, _TRIALS, "cudnn/eng2", 3, 1.5, {"cudnn/eng1": b"compiled"}),
    generation=2,
    pin="cudnn/eng2",
    bans=frozenset({"cudnn/eng3", "cudnn/eng9"}),
)


def assert_holds_the_samples():
    client = connected()
    eventually(lambda: admin.status()["records"] == 1)
    assert client.lookup(KEY) == STORED
    assert client.lookup(REMOVED_KEY) == Stored(None, 2, None, frozenset({"cudnn/eng9"}))
