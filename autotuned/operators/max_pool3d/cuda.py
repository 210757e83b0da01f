"""The max pooling kernels, compiled with a depth."""

from autotuned.operators.max_pool.cuda import families

__all__ = ["families"]
