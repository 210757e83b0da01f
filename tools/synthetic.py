"""Made-up keys and records of a realistic size, for the cache's tools and tests."""

import random

from autotuned.cache.key import Key
from autotuned.cache.record import UNLIMITED, Coverage, Record, Trial


def make_key(index: int) -> Key:
    problem = {
        "input": (1 + index // 10_000, 64, 1 + index // 100 % 100, 1 + index % 100),
        "weight": (64, 64, 3, 3),
        "stride": (1, 1),
        "padding": (1, 1),
        "dilation": (1, 1),
        "groups": 1,
        "transposed": False,
        "output_padding": (0, 0),
        "dtype": "bfloat16",
        "layout": "NHWC",
        "direction": "forward",
        "bias": False,
        "activation": None,
        "allow_tf32": True,
        "scale": 1.0,
        "side_input": False,
    }
    return Key("conv", problem, "A made-up GPU, sm_90, 132 processors", "cudnn 9.19.0", alignment=16)


def make_record(index: int, *, seed: int = 0, trials: int = 20, generation: int = 1) -> Record:
    """Records of one index and different seeds are rivals."""
    rng = random.Random(f"{index} {seed}")
    timed = tuple(
        Trial(f"cudnn/eng{engine}_k2={engine % 5}_k3=0", rng.uniform(20, 200), 0.5, 18.0, engine % 3 << 20)
        for engine in range(trials)
    )
    return Record(make_key(index), generation, Coverage(frozenset({"cudnn"}), UNLIMITED), timed, timed[0].name)
