"""NVIDIA GPUs, AMD GPUs and the CPU: memory, clocks, compilers and bindings of the vendors' libraries."""
