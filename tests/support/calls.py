"""Quick calls, for tests of when things are searched rather than of what they compute."""

import numpy as np

import autotuned as at


def operands(size=6):
    return np.ones((1, 4, size, size), np.float32), np.ones((4, 4, 3, 3), np.float32)


def problem(size=6):
    return at.ConvProblem(input=(1, 4, size, size), weight=(4, 4, 3, 3))


def convolve(size=6):
    assert (at.conv(*operands(size)) == 36).all()


def searches():
    return at.autotune_status()["searches"]
