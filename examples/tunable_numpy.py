"""Tune a NumPy function's block size. Run it twice: the second run searches nothing."""

import numpy as np

import autotuned as at


@at.tunable(group="blur", configs=[{"block": rows} for rows in (4, 32, 256, 2048)], key=lambda image: image.shape)
def blur(image: np.ndarray, *, block: int) -> np.ndarray:
    """Average each pixel with its left and right neighbours, `block` rows at a time."""
    out = np.empty_like(image[:, 2:])
    for start in range(0, len(image), block):
        rows = image[start : start + block]
        out[start : start + block] = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 3
    return out


if __name__ == "__main__":
    at.set_flags({"FLAGS_use_autotune": True})
    blur(np.random.default_rng(0).random((2048, 2048), np.float32))
    print(at.choices())
    print("searches:", at.autotune_status()["searches"])
