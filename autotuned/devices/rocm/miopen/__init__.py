"""MIOpen's candidates, for AMD GPUs."""
