"""Gives `@triton.autotune` kernels their configs from the store. Nothing here imports Triton."""
