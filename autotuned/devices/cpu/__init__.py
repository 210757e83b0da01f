"""The CPU: host memory, a wall clock, and the kernels of oneDNN and NumPy."""
