"""The activations and their derivatives in float64, with PyTorch's choices at the kinks."""

import math

import numpy as np

from autotuned.base.dtypes import Array

_CUBIC, _STEEPNESS = 0.044715, math.sqrt(2 / math.pi)  # of GELU's approximation
_GRID = np.linspace(-9, 9, 36001)  # NumPy has no erf, and between these points a straight line is within 1e-8 of it
_NORMAL = np.array([0.5 * math.erfc(-point / math.sqrt(2)) for point in _GRID])


def value_and_slope(activation: str | None, z: Array, leak: float) -> tuple[Array, Array]:
    match activation:
        case "relu" | "leaky_relu":
            slope = np.where(z > 0, 1.0, leak * (activation == "leaky_relu"))
            return z * slope, slope
        case "relu6":
            return np.clip(z, 0, 6), ((z > 0) & (z < 6)) * 1.0
        case "hardswish":
            return z * np.clip(z + 3, 0, 6) / 6, np.where(z <= -3, 0, np.where(z < 3, z / 3 + 0.5, 1))
        case "silu":
            gate = 1 / (1 + np.exp(-z))
            return z * gate, gate * (1 + z * (1 - gate))
        case "gelu":
            gate = np.interp(z, _GRID, _NORMAL)
            return z * gate, gate + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        case "gelu_tanh":
            tanh = np.tanh(_STEEPNESS * z * (1 + _CUBIC * z * z))
            steepness = _STEEPNESS * (1 + 3 * _CUBIC * z * z)
            return z * (1 + tanh) / 2, (1 + tanh + z * (1 - tanh * tanh) * steepness) / 2
    return z, np.ones(())
