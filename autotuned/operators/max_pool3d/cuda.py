"""The max pooling kernels, compiled with a depth."""

from autotuned.operators.max_pool.cuda import families, library

__all__ = ["families", "library"]
