"""NVIDIA GPUs: the driver, and kernels of our own."""
