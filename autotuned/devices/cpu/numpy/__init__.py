"""Kernels in plain NumPy, which run every problem on any CPU."""
