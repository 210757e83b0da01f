"""Kernels of our own: CUDA source, and the families that launch it."""
