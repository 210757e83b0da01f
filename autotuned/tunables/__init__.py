"""Users' own kernels, tuned over their configs."""
